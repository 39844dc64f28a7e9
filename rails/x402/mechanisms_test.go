package x402

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

const ledgerNetwork = "ledger:test"

// ledger is a second mechanism, on a chain that is not an EVM. It is its own offer and proof, and
// signs each answer with its name. Any method that it lacks panics.
type ledger struct {
	mechanism.Mechanism
	mechanism.Proof
	payTo string
}

type ledgerOffer struct{ ledger }

func (l ledger) Offer(pipeline.Terms) (mechanism.X402Offer, error) { return ledgerOffer{l}, nil }
func (ledger) Currencies() []string                                { return []string{"USDC", "GOLD"} }
func (ledger) CanCharge(money.Price) error                         { return nil }
func (ledger) Took(payment *journal.Payment) bool                  { return payment.Network == ledgerNetwork }
func (ledger) Link(*journal.Transaction) string                    { return "ledger" }
func (ledger) Network() string                                     { return ledgerNetwork }
func (ledger) ReplayKey() []byte                                   { return journal.Key("ledger") }
func (ledger) Sender(context.Context) (string, bool)               { return "ledger", false }

func (ledger) Investigate(context.Context, *journal.Transaction) (pipeline.Settlement, error) {
	return pipeline.Settlement{Reason: "ledger"}, nil
}

func (l ledger) Decode(sent *mechanism.X402Payment) (mechanism.X402Proof, error) {
	if sent.Accepted.Network != ledgerNetwork {
		return nil, nil
	}
	return l, nil
}

func (ledgerOffer) Way(mechanism.X402Proof) pipeline.Way { return pipeline.Way{Flow: pipeline.Upfront} }

func (o ledgerOffer) Accepts() []mechanism.X402Option {
	return []mechanism.X402Option{{Requirements: facilitator.Requirements{
		Scheme: "exact", Network: ledgerNetwork, PayTo: o.payTo, Extra: jsontext.Value(`{"feePayer":"relayer"}`),
	}}}
}

func (ledgerOffer) Verify(context.Context, mechanism.X402Proof, facilitator.Details) (journal.Payment, error) {
	return journal.Payment{Network: ledgerNetwork}, nil
}

func listLedger(t *testing.T) {
	listed := families
	t.Cleanup(func() { families = listed })
	families = append(slices.Clone(listed), mechanism.Family[mechanism.X402]{
		NetworkID: func(name string) (string, error) {
			if name != "ledger" {
				return "", errors.New("or use ledger")
			}
			return ledgerNetwork, nil
		},
		Open: func(_ string, c mechanism.Config) ([]mechanism.X402, error) {
			return []mechanism.X402{ledger{payTo: c.AccessTo(c.Networks[0]).PayTo}}, nil
		},
	})
}

func TestEachPaymentGoesToItsOwnMechanism(t *testing.T) {
	listLedger(t)
	s := newShop(t, "network ledger {\npay_to Merchant\n}\nnetwork base-sepolia")
	offer := s.offer(t, pipeline.Capability{}, pipeline.Authorization)
	_, header := challenge(offer, call(pipeline.Headers, "https://shop.example/verify"), pipeline.PaymentRequired, "Pay.")
	if !strings.HasSuffix(at(header, "accepts"), `"payTo":"Merchant","maxTimeoutSeconds":0,"extra":{"feePayer":"relayer"}},`+accepted+"]") {
		t.Errorf("the offers are not in the merchant's order: %s", header)
	}
	err := s.CanCharge(money.Price{Amount: money.Unit, Currency: "EUR"})
	if err == nil || !strings.Contains(err.Error(), "it takes GOLD or USDC, not EUR") {
		t.Errorf("a currency of neither: %v", err)
	}

	buy := func(payment string) *journal.Transaction {
		req := paying(payment)
		proof, err := s.Decode(req)
		if err != nil {
			t.Fatal(err)
		}
		verified, err := offer.Verify(t.Context(), req, proof)
		if err != nil {
			t.Fatal(err)
		}
		verified.Reference = nonce
		return &journal.Transaction{Payment: verified}
	}
	onLedger := buy(`{"x402Version":2,"accepted":{"network":"` + ledgerNetwork + `"}}`)
	if found, err := s.Investigate(t.Context(), onLedger); found.Reason != "ledger" || s.Link(onLedger) != "ledger" {
		t.Errorf("the ledger's payment: %+v, %v", found, err)
	}
	onEVM := buy(paymentV2(payload(200), ""))
	if link := s.Link(onEVM); link != "https://sepolia.basescan.org/tx/"+nonce {
		t.Errorf("the EVM payment's link: %s", link)
	}

	withoutLedger := newShop(t, "network base-sepolia")
	if _, err := withoutLedger.Investigate(t.Context(), onLedger); !errors.Is(err, pipeline.ErrNoEvidence) {
		t.Errorf("after its mechanism was removed: %v", err)
	}
}
