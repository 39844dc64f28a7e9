package pipeline

import (
	"net/http"
	"strings"

	"go.uber.org/zap"
)

const (
	// DefaultMaxChallenge bounds all the headers of a 402. With its default settings,
	// nginx answers 502 in place of anything longer.
	DefaultMaxChallenge = 4 << 10
	// MaxChallengeLimit is the most that a site may allow. Node refuses longer headers.
	MaxChallengeLimit = 16 << 10
	// otherHeaders is room for the status line, Caddy's and the site's headers, and those of CORS.
	otherHeaders = 768
)

// Fitter is an Offer whose challenge header has parts that a buyer can do without.
type Fitter interface {
	// Fit runs once every challenge is in the answer. Its header may grow by spare bytes,
	// and should shrink if spare is negative.
	Fit(req *Request, c Challenge, spare int, to *Wire)
}

// Sizer is an Offer that can say, before the site has started, how long its challenge headers are.
type Sizer interface {
	// HeaderBytes returns the least that they take, with their names.
	HeaderBytes(req *Request, c Challenge) int
}

// HeaderLineBytes returns the length of a header's line.
func HeaderLineBytes(name, value string) int { return len(name) + len(value) + len(": \r\n") }

// SpareHeaderBytes returns how much more an unpaid answer's challenges may put in its headers.
func (p *Pipeline) SpareHeaderBytes(challenges *Wire) int {
	spare := p.config.MaxChallenge - otherHeaders
	for name, values := range challenges.Header {
		for _, value := range values {
			spare -= HeaderLineBytes(name, value)
		}
	}
	return spare
}

// fit lets the offers take up the room that is left in the headers, or give some back.
func (p *Pipeline) fit(offers []railOffer, req *Request, challenge Challenge, to *Wire) {
	for _, o := range offers {
		if fitter, ok := o.offer.(Fitter); ok {
			fitter.Fit(req, challenge, p.SpareHeaderBytes(to), to)
		}
	}
}

// warnOfLongChallenges tells the merchant if a capability's offers alone pass the limit. That is
// no error, since only some proxies mind.
func (p *Pipeline) warnOfLongChallenges() {
	// Challenges differ little but for their rails and prices, and a site may have thousands.
	tried := map[string]bool{}
	for _, c := range p.capabilities {
		kind := strings.Join(c.Payments, " ")
		for _, price := range c.Prices {
			kind += " " + price.Currency
		}
		if len(c.offers) == 0 || tried[kind] {
			continue
		}
		tried[kind] = true
		if size := p.leastHeaderBytes(c); size > p.config.MaxChallenge {
			p.Logger().Warn("the offers alone make a 402's headers longer than max_challenge, and a proxy such as nginx "+
				"would answer 502: accept fewer networks, or raise max_challenge and the proxy's proxy_buffer_size",
				zap.String("capability", c.ID),
				zap.Int("bytes", size),
				zap.Int("max_challenge", p.config.MaxChallenge))
		}
	}
}

// leastHeaderBytes returns what the headers of a 402 need for an ordinary request.
func (p *Pipeline) leastHeaderBytes(c *Capability) int {
	base := "https://" + p.config.Site
	req := &Request{
		Capability: c, Channel: "http", URL: base + c.Route.Path, Carrier: Headers, Prices: c.Prices,
		Caller: &Caller{HTTP: new(http.Request), BaseURL: base}, Input: JSONInput(nil),
	}
	challenge := Challenge{Ticket: newTicket([]byte("any key"), req, p.Now()), Problem: paymentRequired()}
	size := otherHeaders
	for _, o := range c.offers {
		if sizer, ok := o.offer.(Sizer); ok {
			size += sizer.HeaderBytes(req, challenge)
		}
	}
	return size
}
