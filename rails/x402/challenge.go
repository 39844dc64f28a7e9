package x402

import (
	"encoding/base64"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// paymentRequired is a version 2 challenge.
type paymentRequired struct {
	Version    int                        `json:"x402Version"`
	Accepts    []facilitator.Requirements `json:"accepts"`
	Extensions map[string]jsontext.Value  `json:"extensions"`
	Resource   facilitator.Resource       `json:"resource"`
	Error      string                     `json:"error"`
}

// requirementsV1 is one entry of a version 1 challenge's "accepts".
type requirementsV1 struct {
	Scheme            string         `json:"scheme"`
	Network           string         `json:"network"`
	Amount            string         `json:"maxAmountRequired"`
	Asset             string         `json:"asset"`
	PayTo             string         `json:"payTo"`
	MaxTimeoutSeconds int64          `json:"maxTimeoutSeconds"`
	Extra             jsontext.Value `json:"extra"`
	Description       string         `json:"description"`
	MimeType          string         `json:"mimeType"`
	Resource          string         `json:"resource"`
}

func newChallenge(
	options []mechanism.X402Option, resource facilitator.Resource, ticket pipeline.Ticket, reason string,
) *paymentRequired {
	required := &paymentRequired{Version: 2, Extensions: ownExtensions(options, ticket), Resource: resource, Error: reason}
	for _, option := range options {
		required.Accepts = append(required.Accepts, option.Requirements)
	}
	return required
}

// challenge returns the call's challenge, without a listing.
func (o *offer) challenge(options []mechanism.X402Option, req *pipeline.Request, c pipeline.Challenge) *paymentRequired {
	required := newChallenge(options, o.resource(resourceURL(req)), c.Ticket, shortReason(c.Problem))
	addGuestExtensions(required.Extensions, c.Extensions, maxChallenge-o.size)
	return required
}

// Challenge implements pipeline.Offer. The header gets its listing from Fit, once the room for that is known.
func (o *offer) Challenge(req *pipeline.Request, c pipeline.Challenge, to *pipeline.Wire) {
	carrier := challengeCarrier(req, c.Problem)
	options := o.options()
	if carrier == 0 || len(options) == 0 {
		return
	}
	required := o.challenge(options, req, c)
	document := encode(required)
	if carrier&pipeline.Headers != 0 {
		to.AddHeader(challengeHeader, base64.StdEncoding.EncodeToString(document))
	}
	if carrier&pipeline.Metadata == 0 {
		to.Body = append(to.Body, required.membersV1(options)...)
		return
	}
	if listing := o.listingsFor(req).within(listedChallenge - len(document)); listing != nil {
		required.Extensions[bazaarExtension] = listing
		document = encode(required)
	}
	if string(req.Wire.Meta[versionKey]) == "1" {
		document = required.documentV1(options)
	}
	to.SetMeta(ChallengeKey, []byte(document))
	to.Body = append(to.Body, required.members()...)
}

// challengeCarrier returns the places where a challenge goes, if any.
func challengeCarrier(req *pipeline.Request, problem *pipeline.Problem) pipeline.Carrier {
	carrier := req.Carrier
	if carrier&pipeline.Status != 0 {
		carrier = pipeline.Headers
	}
	if problem.Code != pipeline.PaymentRefused {
		return carrier
	}
	// Over HTTP the receipt alone reports a refusal. In metadata, x402 challenges its own buyer again.
	if req.Rail != name {
		return 0
	}
	return carrier & pipeline.Metadata
}

// members repeats the whole challenge for the answer's document, where clients that pay in metadata read it.
func (r *paymentRequired) members() []pipeline.Member {
	return []pipeline.Member{
		member("accepts", r.Accepts),
		member("error", r.Error),
		member("extensions", r.Extensions),
		member("resource", r.Resource),
		member("x402Version", r.Version),
	}
}

// membersV1 repeats the terms for HTTP clients that read them from the body. Those speak version 1,
// so version 2 appears there only when no network has a version 1 name.
func (r *paymentRequired) membersV1(options []mechanism.X402Option) []pipeline.Member {
	var accepts []requirementsV1
	for _, option := range evmFirst(options) {
		if option.NetworkV1 == "" {
			continue
		}
		accepts = append(accepts, requirementsV1{
			Scheme:            option.Scheme,
			Network:           option.NetworkV1,
			Amount:            option.Amount,
			Asset:             option.Asset,
			PayTo:             option.PayTo,
			MaxTimeoutSeconds: option.MaxTimeoutSeconds,
			Extra:             option.Extra,
			Description:       r.Resource.Description,
			Resource:          r.Resource.URL,
		})
	}
	if len(accepts) == 0 {
		return []pipeline.Member{member("x402Version", r.Version), member("error", r.Error), member("accepts", r.Accepts)}
	}
	return []pipeline.Member{member("x402Version", 1), member("error", r.Error), member("accepts", accepts)}
}

// evmFirst orders the options for version 1. A client of that version with a bare EVM key takes
// the first offer, on whatever network, while one with a Solana key looks for its own.
func evmFirst(options []mechanism.X402Option) []mechanism.X402Option {
	ordered := make([]mechanism.X402Option, 0, len(options))
	for _, wanted := range []bool{true, false} {
		for _, option := range options {
			if strings.HasPrefix(option.Network, evm.IDPrefix) == wanted {
				ordered = append(ordered, option)
			}
		}
	}
	return ordered
}

// documentV1 is the same terms as a document of their own.
func (r *paymentRequired) documentV1(options []mechanism.X402Option) jsontext.Value {
	document := map[string]jsontext.Value{}
	for _, m := range r.membersV1(options) {
		document[m.Name] = jsontext.Value(m.Value)
	}
	return encode(document)
}

func member(name string, value any) pipeline.Member {
	return pipeline.Member{Name: name, Value: []byte(encode(value))}
}

// resourceURL returns the request's URL. It is only a label, so one that is too long loses its
// query, and then its path.
func resourceURL(req *pipeline.Request) string {
	withoutQuery, _, _ := strings.Cut(req.URL, "?")
	for _, url := range []string{req.URL, withoutQuery} {
		if fits(url, maxURL) {
			return url
		}
	}
	base := req.Caller.BaseURL
	return base[:min(len(base), maxURL-len(`"/"`))] + "/"
}

// shortReason says why the buyer is challenged. The answer's own document has it in full.
func shortReason(problem *pipeline.Problem) string {
	if fits(problem.Detail, maxError) {
		return problem.Detail
	}
	return string(problem.Code)
}

// fits reports whether a text takes at most size bytes as JSON.
func fits(text string, size int) bool {
	const longestEscape = len(`\u0000`)
	if longestEscape*len(text)+len(`""`) <= size {
		return true
	}
	return len(text) < size && len(encode(text)) <= size
}

// encode cannot fail: it is given only strings, numbers and JSON that has been parsed. Invalid
// UTF-8 becomes U+FFFD.
func encode(value any) jsontext.Value {
	raw, _ := json.Marshal(value, encoding)
	return raw
}

var encoding = json.JoinOptions(json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
