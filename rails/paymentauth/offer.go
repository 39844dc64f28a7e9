package paymentauth

import (
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Offer is a rail's challenges for one capability.
type Offer struct {
	scheme   *Scheme
	terms    pipeline.Terms
	requests []Terms
}

// Offer prepares one challenge for each request, which is the method's own description of a price.
func (s *Scheme) Offer(terms pipeline.Terms, requests []any) (*Offer, error) {
	o := &Offer{scheme: s, terms: terms}
	for _, request := range requests {
		encoded, err := encodeTerms(request)
		if err != nil {
			return nil, err
		}
		o.requests = append(o.requests, encoded)
	}
	return o, nil
}

// Advertise implements pipeline.Advertiser.
func (o *Offer) Advertise() []pipeline.Advertisement {
	ads := make([]pipeline.Advertisement, len(o.requests))
	for i, request := range o.requests {
		var charge struct {
			Amount   string `json:"amount"`
			Currency string `json:"currency"`
		}
		_ = request.Decode(&charge) // our own JSON
		ads[i] = pipeline.Advertisement{Intent: intent, Method: o.scheme.method, Amount: charge.Amount, Currency: charge.Currency}
	}
	return ads
}

// binding is a challenge's opaque parameter. The scheme's signature covers no path or body, so
// this is what ties a credential to one capability and input. The ticket also makes each id unique.
type binding struct {
	// Call is a digest of the capability's id and the input.
	Call   string          `json:"call"`
	Ticket pipeline.Ticket `json:"ticket"`
}

// callDigestBytes is short, since each of a 402's challenges repeats the digest.
const callDigestBytes = 20

func (o *Offer) binding(req *pipeline.Request, ticket pipeline.Ticket) binding {
	call := journal.Key("payment-call", o.terms.Capability.ID, string(req.Input.Digest()))
	return binding{Call: b64.EncodeToString(call[:callDigestBytes]), Ticket: ticket}
}

// encode writes canonical JSON, since the fields are declared in the order of their keys.
func (b binding) encode() string { return b64.EncodeToString(encode(b)) }

// realm is the site's host name as buyers see it. It has no port, since clients compare it with a URL's host name.
func realm(req *pipeline.Request) string {
	_, rest, _ := strings.Cut(req.Caller.BaseURL, "://")
	host, _, _ := strings.Cut(rest, "/")
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		return host[:colon]
	}
	return host
}

// newChallenge returns what the call's challenges share.
func (o *Offer) newChallenge(req *pipeline.Request, ticket pipeline.Ticket) Challenge {
	challenge := Challenge{
		Realm: realm(req), Method: o.scheme.method, Intent: intent,
		Expires: time.Now().Add(o.terms.Lifetime).UTC().Format(time.RFC3339),
		Opaque:  o.binding(req, ticket).encode(),
	}
	if needsAuthorization(req.Wire.Header) {
		challenge.Header = asideHeader
	}
	return challenge
}

// HeaderBytes implements pipeline.Sizer.
func (o *Offer) HeaderBytes(req *pipeline.Request, c pipeline.Challenge) (size int) {
	challenge := o.newChallenge(req, c.Ticket)
	challenge.ID = b64.EncodeToString(make([]byte, sha256.Size)) // the key that signs it is not loaded yet
	for _, request := range o.requests {
		challenge.Request = request
		size += pipeline.HeaderLineBytes(challengeHeader, challenge.String())
	}
	return size
}

// Challenge implements part of pipeline.Offer.
func (o *Offer) Challenge(req *pipeline.Request, c pipeline.Challenge, to *pipeline.Wire) {
	// The scheme demands a fresh challenge after a refusal, but must not lure another rail's buyer over.
	if c.Problem.Code == pipeline.PaymentRefused && req.Rail != o.scheme.rail {
		return
	}
	challenge := o.newChallenge(req, c.Ticket)
	for _, request := range o.requests {
		challenge.Request = request
		challenge.ID = o.scheme.signer.id(&challenge)
		if req.Carrier&pipeline.Headers != 0 {
			to.AddHeader(challengeHeader, challenge.String())
		}
		if req.Carrier&pipeline.Metadata != 0 {
			addToMetadata(challenge, c.Problem, to)
		}
	}
	if accept, lines := req.Wire.Header[acceptHeader], to.Header[challengeHeader]; accept != nil && len(lines) > 1 {
		to.Header[challengeHeader] = prefer(lines, accept)
	}
	if req.Carrier&pipeline.Headers != 0 && !slices.ContainsFunc(to.Body, func(m pipeline.Member) bool { return m.Name == "type" }) {
		to.Body = append(to.Body, pipeline.Member{Name: "type", Value: encode(problemType(c.Problem))})
	}
}

// needsAuthorization reports whether the buyer uses that header for something other than paying.
func needsAuthorization(header http.Header) bool {
	return slices.ContainsFunc(header["Authorization"], func(line string) bool {
		rest, _ := splitAuthorization(line)
		return rest != ""
	})
}

// paymentRequired is the metadata form of an unpaid answer.
type paymentRequired struct {
	Status     int              `json:"httpStatus"`
	Challenges []jsontext.Value `json:"challenges"`
	Problem    problemDetails   `json:"problem"`
}

type problemDetails struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

// metadataChallenge has its request as an object instead of in base64.
type metadataChallenge struct {
	Challenge
	Request jsontext.Value `json:"request"`
}

// addToMetadata adds to a list that other rails may have begun. It decodes only our own output,
// which cannot fail.
func addToMetadata(challenge Challenge, problem *pipeline.Problem, to *pipeline.Wire) {
	var required paymentRequired
	if earlier := to.Meta[challengeKey]; earlier != nil {
		_ = json.Unmarshal(earlier, &required)
	}
	request, _ := b64.DecodeString(string(challenge.Request))
	required.Status = http.StatusPaymentRequired
	required.Challenges = append(required.Challenges, encode(metadataChallenge{Challenge: challenge, Request: request}))
	required.Problem = problemDetails{
		Type:   problemType(problem),
		Title:  http.StatusText(problem.Status),
		Status: problem.Status,
		Detail: problem.Detail,
	}
	to.SetMeta(challengeKey, encode(required))
}

// fault is a buyer's mistake for which the scheme has a problem type.
type fault struct {
	error
	kind string
}

func problemType(problem *pipeline.Problem) string {
	const types = "https://paymentauth.org/problems/"
	if problem.Code == pipeline.PaymentRequired {
		return types + "payment-required"
	}
	if f, ok := errors.AsType[fault](problem.Cause); ok {
		return types + f.kind
	}
	return types + "verification-failed"
}

// Check returns the index of the request that the credential answers, if it answers a challenge
// of this offer that was issued for this very call and has enough time left.
func (o *Offer) Check(req *pipeline.Request, c *Credential) (int, error) {
	invalid := func(reason string) (int, error) { return 0, fault{errors.New(reason), "invalid-challenge"} }
	echo := &c.Challenge
	chosen := slices.Index(o.requests, echo.Request)
	expires, err := time.Parse(time.RFC3339, echo.Expires)
	switch {
	case err != nil || !o.scheme.signer.issued(echo) || echo.Realm != realm(req):
		return invalid("the challenge was not issued by this site, or has been changed")
	case echo.Opaque != o.binding(req, c.ticket).encode():
		return invalid("the challenge was issued for another capability or input")
	case chosen < 0:
		return invalid("the challenge's terms are no longer offered")
	case c.place != inMetadata && (c.place == inAsideHeader) != (echo.Header == asideHeader):
		return invalid("the credential is not in the header that its challenge named")
	case time.Until(expires) < o.terms.Needed:
		return 0, fault{errors.New("the challenge has expired, or will before the call can finish"), "payment-expired"}
	}
	return chosen, nil
}
