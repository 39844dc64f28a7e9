package x402

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

// The size of a challenge, in bytes of JSON. Base64 adds a third.
const (
	// maxChallenge keeps the header under 8 KB.
	maxChallenge = 6000
	// listedChallenge is as far as a bazaar listing may fill it, which leaves room in those
	// 8 KB for other rails' challenges.
	listedChallenge = 4000
	maxURL          = 512
	maxError        = 160
)

// The extensions that every challenge ends with, up to the ticket's value.
const extensionsToTicket = `"` + identifierExtension + `":{"info":{"required":false},"schema":{"type":"object","properties":` +
	`{"required":{"type":"boolean"},"id":{"type":"string","pattern":"^[A-Za-z0-9_-]{16,128}$"}}}},` +
	`"` + ticketExtension + `":{"schema":{"type":"object"},"info":{"ticket":`

// offer is a challenge cut at the three places that vary: ticket, URL and error.
type offer struct {
	options []option
	// accepts is the version 2 list; resource is the member of that name, up to the URL's value.
	accepts, resource []byte
	// acceptsV1 are version 1's entries, each up to its resource's value.
	acceptsV1 [][]byte

	// plain has no bazaar listing. listed waits for first use, so that a site with thousands of
	// capabilities loads quickly.
	plain, listed func() *opening
	// listedAs makes an opening with a tool's listing, and asTool keeps it: a capability is only one tool.
	listedAs func(*pipeline.Tool) *opening
	asTool   atomic.Pointer[opening]
}

// opening is a challenge up to the ticket's value, padded so that its base64 can be continued.
type opening struct {
	json   []byte
	base64 string
	// listing is the bazaar extension's member within json, or empty.
	listing []byte
}

type requirementsV1 struct {
	Scheme            string            `json:"scheme"`
	Network           string            `json:"network"`
	Amount            string            `json:"maxAmountRequired"`
	Asset             string            `json:"asset"`
	PayTo             string            `json:"payTo"`
	MaxTimeoutSeconds int64             `json:"maxTimeoutSeconds"`
	Extra             facilitator.Extra `json:"extra"`
	Description       string            `json:"description"`
	MimeType          string            `json:"mimeType"`
}

// Offer implements pipeline.Rail.
func (r *Rail) Offer(terms pipeline.Terms) (pipeline.Offer, error) {
	o := new(offer)
	for _, s := range r.schemes {
		options, err := s.options(terms)
		if err != nil {
			return nil, err
		}
		o.options = append(o.options, options...)
	}
	capability := terms.Capability
	if err := o.render(strings.ToValidUTF8(capability.Description, "\uFFFD")); err != nil {
		return nil, err
	}

	const punctuationAndTicket = 128
	size := len(o.accepts) + len(o.resource) + len(extensionsToTicket) + maxURL + maxError + punctuationAndTicket
	if size > maxChallenge {
		return nil, fmt.Errorf("the x402 challenge would be %d bytes too large for a header: shorten the description, or accept fewer networks", size-maxChallenge)
	}
	o.plain = sync.OnceValue(func() *opening { return o.open(nil) })
	o.listed = o.plain
	if r.listed() {
		o.listedAs = func(tool *pipeline.Tool) *opening {
			return o.open(r.listings.within(listedChallenge-size, subject{capability, tool}))
		}
		o.listed = sync.OnceValue(func() *opening { return o.listedAs(nil) })
	}
	return o, nil
}

func (o *offer) render(description string) (err error) {
	var accepts []facilitator.Requirements
	for _, option := range o.options {
		accepts = append(accepts, option.Requirements)
		if option.v1Network == "" {
			continue
		}
		entry, err := json.Marshal(requirementsV1{
			Scheme: option.Scheme, Network: option.v1Network, Amount: option.Amount, Asset: option.Asset, PayTo: option.PayTo,
			MaxTimeoutSeconds: option.MaxTimeoutSeconds, Extra: option.Extra, Description: description,
		})
		if err != nil {
			return err
		}
		o.acceptsV1 = append(o.acceptsV1, append(entry[:len(entry)-1], `,"resource":`...))
	}
	o.resource = []byte(`,"resource":{`)
	if description != "" {
		o.resource = append(appendString(append(o.resource, `"description":`...), description), ',')
	}
	o.resource = append(o.resource, `"url":`...)
	o.accepts, err = json.Marshal(accepts)
	return err
}

func (o *offer) open(listing []byte) *opening {
	text := slices.Concat([]byte(`{"x402Version":2,"accepts":`), o.accepts, []byte(`,"extensions":{`))
	if listing != nil {
		listing = append([]byte(`"`+bazaarExtension+`":`), listing...)
		text = append(append(text, listing...), ',')
	}
	text = append(text, extensionsToTicket...)
	text = append(text, bytes.Repeat([]byte(" "), (3-len(text)%3)%3)...)
	return &opening{json: text, base64: base64.StdEncoding.EncodeToString(text), listing: listing}
}

// opening lists the capability where the request's URL is its own route, or where it is a tool.
// Bazaar can describe no other protocol's envelope.
func (o *offer) opening(req *pipeline.Request) *opening {
	switch {
	case req.Carrier == pipeline.Headers:
		return o.listed()
	case req.Tool != nil && o.listedAs != nil:
		if o.asTool.Load() == nil {
			o.asTool.Store(o.listedAs(req.Tool))
		}
		return o.asTool.Load()
	}
	return o.plain()
}

// Challenge implements pipeline.Offer.
func (o *offer) Challenge(req *pipeline.Request, c pipeline.Challenge, to *pipeline.Wire) {
	carrier := req.Carrier
	if carrier&pipeline.Status != 0 {
		carrier = pipeline.Headers
	}
	if c.Problem.Code == pipeline.PaymentRefused {
		// Over HTTP the receipt alone reports a refusal. In metadata, x402 challenges again.
		if carrier &= pipeline.Metadata; carrier == 0 || req.Rail != name {
			return
		}
	}
	start := o.opening(req)
	url, reason := resourceURL(req), shortReason(c.Problem)
	rest := make([]byte, 0, 64+len(o.resource)+len(url)+len(reason))
	rest = append(appendString(rest, string(c.Ticket)), "}}}"...)
	rest = append(append(rest, o.resource...), url...)
	rest = append(append(append(rest, `},"error":`...), reason...), '}')

	if carrier&pipeline.Headers != 0 {
		to.AddHeader(challengeHeader, start.base64+base64.StdEncoding.EncodeToString(rest))
	}
	if carrier&pipeline.Metadata == 0 {
		o.addBody(url, reason, to)
		return
	}
	challenge := slices.Concat(start.json, rest)
	to.SetMeta(ChallengeKey, challenge)
	addMembers(challenge, to)
}

// addMembers repeats the whole challenge in the answer's document, where clients that pay in metadata read it.
func addMembers(challenge []byte, to *pipeline.Wire) {
	var members map[string]jsontext.Value
	_ = json.Unmarshal(challenge, &members) // our own JSON
	for _, name := range slices.Sorted(maps.Keys(members)) {
		to.Body = append(to.Body, pipeline.Member{Name: name, Value: []byte(members[name])})
	}
}

var version1, version2 = []byte("1"), []byte("2")

// addBody repeats the terms for clients that read them from the body. Those speak version 1,
// so version 2 appears there only when no network has a version 1 name.
func (o *offer) addBody(url, reason []byte, to *pipeline.Wire) {
	version, accepts := version2, o.accepts
	if len(o.acceptsV1) > 0 {
		version, accepts = version1, append(make([]byte, 0, len(o.acceptsV1)*(len(o.acceptsV1[0])+len(url)+16)), '[')
		for _, entry := range o.acceptsV1 {
			accepts = append(append(append(accepts, entry...), url...), '}', ',')
		}
		accepts[len(accepts)-1] = ']'
	}
	to.Body = append(to.Body,
		pipeline.Member{Name: "x402Version", Value: version},
		pipeline.Member{Name: "error", Value: reason},
		pipeline.Member{Name: "accepts", Value: accepts})
}

// resourceURL returns the request's URL as JSON. It is only a label, so one that is too long
// loses its query, and then its path.
func resourceURL(req *pipeline.Request) []byte {
	withoutQuery, _, _ := strings.Cut(req.URL, "?")
	for _, url := range [...]string{req.URL, withoutQuery} {
		if len(url) < maxURL {
			if quoted := appendString(make([]byte, 0, len(url)+2), url); len(quoted) <= maxURL {
				return quoted
			}
		}
	}
	base := req.Caller.BaseURL
	return appendString(nil, base[:min(len(base), maxURL-3)]+"/")
}

// shortReason returns the problem as JSON. The answer's own document has it in full.
func shortReason(problem *pipeline.Problem) []byte {
	if reason := appendString(make([]byte, 0, len(problem.Detail)+2), problem.Detail); len(reason) <= maxError {
		return reason
	}
	return appendString(nil, string(problem.Code))
}

// Verify implements pipeline.Offer.
func (o *offer) Verify(ctx context.Context, req *pipeline.Request, decoded pipeline.Proof) (journal.Payment, error) {
	p := decoded.(*proof)
	for i := range o.options {
		if option := &o.options[i]; option.matches(&p.envelope) {
			return option.verify(ctx, p.payment, o.describe(req, p))
		}
	}
	return journal.Payment{}, errNotOffered
}

// matches leaves out maxTimeoutSeconds, so that a reload which changes a time-out spoils no
// challenge. The signed expiry is checked instead.
func (o *option) matches(e *envelope) bool {
	a := &e.Accepted
	if a.Scheme != o.Scheme || a.Network != o.Network || !strings.EqualFold(a.Asset, o.Asset) {
		return false
	}
	return e.Version == 1 || a.Amount == o.Amount && strings.EqualFold(a.PayTo, o.PayTo) &&
		a.Extra.Name == o.Extra.Name && a.Extra.Version == o.Extra.Version && (o.Extra.Flow == "" || a.Extra.Flow == o.Extra.Flow)
}

// describe returns the resource and extensions members of the payment that the facilitator gets.
// The query stays behind: it is the buyer's input, and facilitators publish these URLs.
func (o *offer) describe(req *pipeline.Request, p *proof) []byte {
	listing := o.opening(req).listing
	url := resourceURL(req)
	if query := bytes.IndexByte(url, '?'); query >= 0 {
		url = append(url[:query], '"')
	}
	members := make([]byte, 0, len(o.resource)+len(url)+len(listing)+32)
	members = append(append(append(members, o.resource...), url...), `},"extensions":{`...)
	members = append(members, listing...)
	for key, value := range p.Extensions.Others {
		if members[len(members)-1] != '{' {
			members = append(members, ',')
		}
		members = append(append(appendString(members, key), ':'), value...)
	}
	return append(members, '}')
}
