package ap2

import (
	"slices"
	"strings"
	"time"
)

// The limits on one mandate. The specification's example is 3.6 KB and two tokens long.
const (
	maxChainBytes = 32 << 10
	maxChainLinks = 4
)

// chain is a mandate as presented: an issuer's token, then one for each agent that passed it on
// or closed it. A direct mandate is a chain of one.
type chain []*token

func parseChain(text string) (c chain, err error) {
	links := strings.Split(text, "~~")
	if len(text) > maxChainBytes || len(links) > maxChainLinks {
		return nil, badCredential("it is over the limit of %d bytes or %d tokens", maxChainBytes, maxChainLinks)
	}
	for i, link := range links {
		if i < len(links)-1 {
			link += "~"
		}
		t, err := parseToken(link)
		if err != nil {
			return nil, err
		}
		c = append(c, t)
	}
	return c, nil
}

func (c chain) last() *token     { return c[len(c)-1] }
func (c chain) closed() *mandate { return &c.last().Mandates[0] }
func (c chain) autonomous() bool { return len(c) > 1 }

// open returns the mandates that limit the closed one.
func (c chain) open() (mandates []*mandate) {
	for i := range len(c) - 1 {
		mandates = append(mandates, &c[i].Mandates[0])
	}
	return mandates
}

// reference is how a receipt names the closed mandate.
func (c chain) reference() string { return digest(c.last().hash, c.last().jwt) }

// expires is when the issuer's token stops being accepted, or zero for never.
func (c chain) expires() time.Time {
	const farOff = 1 << 36
	for _, exp := range []*float64{c[0].Expires, c[0].Mandates[0].Expires} {
		if exp != nil && *exp < farOff {
			return time.Unix(int64(*exp), 0).Add(skew)
		}
	}
	return time.Time{}
}

// verify checks everything about the chain but its root's signature and what it approves.
func (c chain) verify(of kind, now time.Time) error {
	for i, t := range c {
		m, open := &t.Mandates[0], t != c.last()
		if err := t.check(now); err != nil {
			return err
		}
		if err := m.check(now); err != nil {
			return err
		}
		switch {
		case open && m.Type != string(of)+".open.1":
			return badMandate("only an open %s.open.1 can be passed on", of)
		case !open && (m.Type != string(of)+".1" || m.Confirmation.Key != nil || m.Constraints != nil):
			return badMandate("it does not end in a closed %s.1", of)
		case open && t.withheld:
			return unresolved("the open mandate withholds a disclosure, which could be a limit")
		case open && !c.closed().keeps(m):
			return badMandate("it changes a value that the open mandate fixed")
		}
		if i > 0 {
			if err := t.follows(c[i-1], open); err != nil {
				return err
			}
		}
	}
	return nil
}

// follows checks that the agent whom the previous token names has signed this one, for that token.
func (t *token) follows(previous *token, open bool) error {
	types := []string{"kb+sd-jwt", "kb-sd-jwt"}
	if open {
		types = []string{"kb+sd-jwt+kb", "kb-sd-jwt+kb"}
	}
	key := previous.Mandates[0].Confirmation.Key
	switch {
	case key == nil || !t.signedBy(p256(key.Key)):
		return badCredential("it is not signed by the agent that the open mandate names")
	case !slices.Contains(types, t.typ) || t.IssuedAt == nil && !open:
		return badCredential("the agent's token needs the typ %s and an iat", types[0])
	case (t.SDHash == "") == (t.JWTHash == ""), !kept(t.SDHash, digest(previous.hash, previous.text)), !kept(t.JWTHash, digest(previous.hash, previous.jwt)):
		return badCredential("the agent's token needs one sd_hash or issuer_jwt_hash, of the open mandate")
	}
	return nil
}
