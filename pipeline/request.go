package pipeline

import (
	"context"
	"encoding/json"
	"net/http"
	"net/netip"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// Caller is the HTTP request that reached the site, on whatever channel, with
// what Caddy knows about it.
type Caller struct {
	HTTP *http.Request
	// Body is its body, on a channel whose messages may be signed.
	Body []byte
	// Parameters are the decoded path parameters of the endpoint's route.
	Parameters map[string]string
	// IP is the client's address, by Caddy's trusted_proxies.
	IP string
	// User is the id that Caddy's authentication proved, if any.
	User string
	// BaseURL is the site as buyers see it, with no final slash.
	BaseURL string
	// Next is the rest of Caddy's handler chain. Guests use Pipeline.Backend instead.
	Next Handler
	// Report, set by the pipeline, is of the latest call that has its answer.
	Report *Report

	endTurn func()
}

// Client is the address by which the caller is rationed: its own, or its /56 if that is IPv6, as one
// subscriber often has a whole one. Callers without an address, as on a Unix socket, all get the zero value.
func (c *Caller) Client() netip.Addr {
	address, _ := netip.ParseAddr(c.IP)
	if address = address.Unmap(); address.Is6() {
		return netip.PrefixFrom(address, 56).Masked().Addr()
	}
	return address
}

// Handler is a link in Caddy's handler chain.
type Handler interface {
	ServeHTTP(http.ResponseWriter, *http.Request) error
}

// Request is a call to a capability, whatever channel it came by.
type Request struct {
	Capability *Capability
	// Channel is the adapter's name.
	Channel string
	// Caller is nil when the gateway resumes a purchase by itself.
	Caller *Caller
	// URL is the absolute public address of what is being bought.
	URL string
	// Tool, if set, tells directories how to ask that URL for the capability. It is the same pointer for every call.
	Tool  *Tool
	Input Input

	// Wire is what came beside the input. A proof may be in either part.
	Wire Wire
	// Instrument is a payment token that the channel's own protocol carried.
	Instrument *Instrument
	// Parsed lets rails that share a proof format parse it once, in Decode.
	Parsed any
	// Carrier is how the answer can carry challenges and receipts.
	Carrier Carrier
	// IdempotencyKey is the buyer's name for the purchase, if any.
	IdempotencyKey string
	// RetryOnly lets the request repeat an earlier purchase, but never begin a
	// payment: the channel knows that one has been, or may have been, made.
	RetryOnly bool

	// Subject becomes the transaction's Subject.
	Subject string
	// Effects commit with the reservation. If they conflict, nothing is charged.
	Effects journal.Effects
	// EffectsFor, if set, returns more of them, for effects that name the
	// transaction. It is called again for each attempt to reserve.
	EffectsFor func(transactionID string) journal.Effects

	// Stream, if set, lets a result flow instead of being held. The pipeline
	// calls it at most once, after settlement, with the answer's head, and
	// writes the body to the writer that it returns.
	Stream func(*Outcome) http.ResponseWriter

	// PaidBy may be set by a Guard that has proved that this payer's earlier
	// purchase covers the call, which then runs as a free one.
	PaidBy string
	// Funds may be set by a Guard to the id of the balance that the payment goes
	// into, or to NewBalance. It is part of the fingerprint.
	Funds string

	// Rail, set by the pipeline, names the rail whose proof the request carries.
	Rail string
	// Proof, set by the pipeline, is that proof. It is nil if it could not be decoded.
	Proof Proof
	// Extensions are added to the call's challenges, if it gets any. A Guard may append to them.
	Extensions []Extension
	// Prices, set by the pipeline, are what this call costs. A Guard may leave some out.
	Prices []money.Price
	// Balance, set by the pipeline, is what a prepaid payer has left, if the call has seen it.
	Balance *money.Price

	backend BackendRequest // the input, encoded
}

// NewBalance is the Request.Funds that opens a balance, in the currency that is paid.
const NewBalance = "new"

// Context ends when the buyer leaves.
func (r *Request) Context() context.Context {
	if r.Caller == nil {
		return context.Background()
	}
	return r.Caller.HTTP.Context()
}

// Carrier is a set of places in which a message can carry payment data.
type Carrier uint8

const (
	// Headers are HTTP headers.
	Headers Carrier = 1 << iota
	// Metadata is a JSON object of extension keys, such as MCP's _meta.
	Metadata
	// Status says that a challenge goes as an HTTP 402, so Metadata carries only receipts.
	Status
)

// The gateway's own Metadata keys, which are the same on every channel.
const (
	MetaIdempotencyKey = "agent-commerce/idempotency-key"
	MetaReceipt        = "agent-commerce/receipt"
	MetaReplayed       = "agent-commerce/replayed"
	MetaProblem        = "agent-commerce/problem"
	MetaStatus         = "agent-commerce/status"
)

// Wire is the payment data that travels beside an input or an answer.
type Wire struct {
	Header http.Header
	Meta   map[string]json.RawMessage
	// Body holds members for the top level of an unpaid answer's JSON document,
	// for clients that read their terms there.
	Body []Member
}

// Member is one member of a JSON object.
type Member struct {
	Name  string
	Value json.RawMessage
}

// AddHeader appends a header line. The name must be in canonical form.
func (w *Wire) AddHeader(name, value string) {
	if w.Header == nil {
		w.Header = http.Header{}
	}
	w.Header[name] = append(w.Header[name], value)
}

// SetMeta sets a metadata key.
func (w *Wire) SetMeta(key string, value json.RawMessage) {
	if w.Meta == nil {
		w.Meta = map[string]json.RawMessage{}
	}
	w.Meta[key] = value
}

// Instrument is a delegated payment token, as checkout protocols carry.
type Instrument struct {
	// Type names the token's kind, such as InstrumentSharedToken.
	Type  string
	Token string
}

// InstrumentSharedToken is the type of a card processor's shared payment token.
const InstrumentSharedToken = "spt"
