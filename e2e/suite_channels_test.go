package e2e

import (
	"context"
	"fmt"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// The suite sells one capability, "lookup", at POST /lookup, to every channel,
// rail and flow. A new adapter or rail joins it with a line here.
var (
	suiteChannels = []suiteChannel{
		{name: "http", connect: connectHTTP},
		{name: "a2a", connect: connectA2A},
		{name: "mcp", connect: connectMCP},
		{name: "mcp-gate", declare: declareMCPGate, connect: connectMCPGate},
	}
	suiteRails = []suiteRail{
		chainRail("x402", "{$RAIL_X402}", func(w buyer.Wallet, a suiteAnswer) (buyer.Proof, error) { return w.SignX402(a.X402) }),
		chainRail("mpp", "rail mpp {\n{$X402_KEYS}\n}", func(w buyer.Wallet, a suiteAnswer) (buyer.Proof, error) { return w.SignMPP(a.MPP[0]) }),
		permit2Rail,
		uptoRail,
		tempoRail,
		solanaRail(),
		cardRail,
		creditRail(),
	}
)

type suiteChannel struct {
	name string
	// declare, if set, sells "lookup" on these terms in place of the capability, with no input schema.
	declare func(terms string) string
	// connect returns a client of the running gateway.
	connect func(*testbed.Bed) suiteClient
}

// suiteClient calls the capability with a JSON input, and a proof if it is not
// nil. It is used from several goroutines, so it reports errors and fails no test.
type suiteClient func(input string, proof *buyer.Proof) (suiteAnswer, error)

// suiteAnswer is what every channel must be able to say.
type suiteAnswer struct {
	// Code is the problem's code, and empty when the backend's answer came through.
	Code string
	// Declined says that the backend's answer was an error of its own.
	Declined bool
	// Text is the whole message, in which the backend's body can be looked for.
	Text     string
	Receipt  string
	Replayed bool
	// X402 and MPP are the challenges, if there are any.
	X402 buyer.JSON
	MPP  []buyer.MPPChallenge
}

func (a suiteAnswer) challenged() bool { return a.X402 != nil || len(a.MPP) > 0 }

func connectHTTP(bed *testbed.Bed) suiteClient {
	return func(input string, proof *buyer.Proof) (suiteAnswer, error) {
		call := bed.Post("/lookup", input)
		if proof != nil {
			call = call.With(*proof)
		}
		res, err := call.Send(context.Background())
		if err != nil {
			return suiteAnswer{}, err
		}
		return readHTTPAnswer(res)
	}
}

func readHTTPAnswer(res *buyer.Response) (suiteAnswer, error) {
	if want, ok := httpStatuses[res.Code()]; ok && res.Status != want {
		return suiteAnswer{}, fmt.Errorf("want status %d: %s", want, res)
	}
	if res.Status == 503 && res.Header.Get("Retry-After") == "" {
		return suiteAnswer{}, fmt.Errorf("no Retry-After: %s", res)
	}
	return suiteAnswer{
		Code: res.Code(), Declined: res.Code() == "" && res.Status >= 400, Text: res.String(), Receipt: res.Receipt(),
		Replayed: res.Header.Get("Idempotent-Replayed") == "true", X402: res.Decoded("Payment-Required"), MPP: res.MPPChallenges(),
	}, nil
}

var httpStatuses = map[string]int{
	"payment_required": 402, "payment_invalid": 402, "payment_refused": 402, "input_invalid": 400, "unavailable": 503,
	"payment_unknown": 503, "payment_in_flight": 409, "payment_replayed": 409, "backend_failed": 502, "backend_timeout": 504,
}

type suiteRail struct {
	name, config string
	// module is the rail's name in the Caddyfile, if that is not name.
	module string
	// longestRun, if set, is the longest timeout that its proofs outlast under the authorization flow.
	// To save time, such a rail tries that flow on one channel.
	longestRun string
	// terms, if set, are more lines for the capability.
	terms string
	// skips, if set, reports a channel and flow that the rail cannot have, or leaves to a similar rail to save time.
	skips func(channel, flow string) bool
	// pay answers a challenge.
	pay func(*testbed.Bed, suiteAnswer) (buyer.Proof, error)
	// payBadly answers it with a proof that cannot be good.
	payBadly func(*testbed.Bed, suiteAnswer) (buyer.Proof, error)
	// charges counts the payments that the merchant has kept, without asking the gateway's receipts.
	charges func(*testbed.Bed) int

	// wallet says that its proofs name a payer, whose next call a declined payment can pay for.
	wallet bool
	// prepaid rails settle in the journal, and return a debit when the backend
	// fails. They have no provider, and none of the members below.
	prepaid bool
	// verifier and settler are the provider's endpoints, to break.
	verifier, settler func(*testbed.Bed) *fault.Point
	// refuse makes the next settlement fail for good.
	refuse func(*testbed.Bed)
}

func chainRail(name, config string, sign func(buyer.Wallet, suiteAnswer) (buyer.Proof, error)) suiteRail {
	return suiteRail{
		name: name, config: config, wallet: true,
		pay:      func(bed *testbed.Bed, a suiteAnswer) (buyer.Proof, error) { return sign(bed.Wallet, a) },
		payBadly: func(_ *testbed.Bed, a suiteAnswer) (buyer.Proof, error) { return sign(buyer.NewWallet(), a) },
		charges:  func(bed *testbed.Bed) int { return len(bed.Transfers()) },
		verifier: func(bed *testbed.Bed) *fault.Point { return &bed.Facilitator.Verify },
		settler:  func(bed *testbed.Bed) *fault.Point { return &bed.Facilitator.Settle },
		refuse:   func(bed *testbed.Bed) { bed.Facilitator.Settle.Once(facilitator.Refuse("insufficient_funds")) },
	}
}

var cardRail = suiteRail{
	name: "stripe", config: "{$RAIL_STRIPE}",
	pay: func(bed *testbed.Bed, a suiteAnswer) (buyer.Proof, error) { return bed.Card.SignMPP(a.MPP[0]) },
	payBadly: func(bed *testbed.Bed, a suiteAnswer) (buyer.Proof, error) {
		return buyer.Card{API: bed.Card.API, Token: "spt_unknown"}.SignMPP(a.MPP[0])
	},
	charges:  func(bed *testbed.Bed) int { return len(bed.Stripe.Charges()) },
	verifier: func(bed *testbed.Bed) *fault.Point { return &bed.Stripe.Read },
	settler:  func(bed *testbed.Bed) *fault.Point { return &bed.Stripe.Charge },
	refuse: func(bed *testbed.Bed) {
		bed.Stripe.Charge.Once(fault.Answer(402, `{"error":{"type":"card_error","code":"card_declined","message":"Your card was declined."}}`))
	},
}
