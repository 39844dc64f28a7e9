package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// TestCreditAddsUpAtEveryCrash kills Caddy while buyers top up and spend, and
// reads the journal as each crash left it.
func TestCreditAddsUpAtEveryCrash(t *testing.T) {
	t.Parallel()
	const seed, crashes, buyers = 7, 8, 6
	bed := testbed.New(t)
	bed.Backend.Handle(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(5 * time.Millisecond)
		if w.Header().Set("X-Used", "3"); r.URL.Query().Has("fail") {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	bed.Start(testbed.Shop(creditSite + "capability metered {\nroute POST /metered\nprice 0.05 USD\nmeter {\nrate 0.001 USD header X-Used\n}\n}"))
	accounts := []creditAccount{buyCredit(bed, bed.Card.MPP), buyCredit(bed, bed.Card.MPP)}

	var served sync.Map // of receipt ids
	random := rand.New(rand.NewPCG(seed, 0))
	for crash := range crashes {
		if crash == 0 {
			bed.Backend.Once(fault.Hang) // so that this crash surely meets a call in progress
		}
		ctx, stop := context.WithCancel(t.Context())
		var load sync.WaitGroup
		for i := range buyers {
			random := rand.New(rand.NewPCG(seed, random.Uint64()))
			load.Go(func() {
				for ctx.Err() == nil {
					if res, err := creditErrand(ctx, bed, accounts[i%len(accounts)], random); err == nil && res.Status == 200 {
						served.Store(res.Receipt(), true)
					}
				}
			})
		}
		runs := bed.Backend.Count() + 10 + random.IntN(40)
		bed.Eventually("some calls", func() bool { return bed.Backend.Count() >= runs })
		bed.Kill()
		stop()
		load.Wait()

		if crash == 1 {
			creditCommand(t, bed, "credit", "grant", "0.03", "USD", "--to", accounts[0].id)
			creditCommand(t, bed, "credit", "refund", accounts[0].id, "--amount", "0.02", "--reference", "re_1")
		}
		if held := auditCredit(t, bed, &served); held == 0 && crash == 0 {
			t.Error("nothing is held for the call that was in progress")
		}
		bed.Restart()
	}
}

func creditErrand(ctx context.Context, bed *testbed.Bed, account creditAccount, random *rand.Rand) (*buyer.Response, error) {
	if random.IntN(15) == 0 {
		return creditPack(bed).WithHeader("Agent-Credit", account.token).Buy(ctx, bed.Card.MPP)
	}
	paths := []string{"/lookup", "/lookup", "/lookup?fail", "/metered", "/metered?fail"}
	call := bed.Post(paths[random.IntN(len(paths))], fmt.Sprintf(`{"id":%d}`, random.IntN(4)))
	if random.IntN(3) == 0 {
		call = call.WithHeader("Idempotency-Key", fmt.Sprint(call.URL, call.Body, random.IntN(5)))
	}
	return account.pays(call).Send(ctx)
}

// auditCredit checks the journal of a server that is not running, and returns
// what it holds for calls that were not delivered.
func auditCredit(t *testing.T, bed *testbed.Bed, served *sync.Map) (held money.Amount) {
	t.Helper()
	var receipts []journal.Receipt
	var l journal.Liability
	if err := errors.Join(
		json.Unmarshal(creditCommand(t, bed, "transactions"), &receipts),
		json.Unmarshal(creditCommand(t, bed, "credit", "list").At("liabilities.0"), &l),
	); err != nil {
		t.Fatal(err)
	}

	var bought, inDoubt, spent money.Amount
	settled := map[string]bool{}
	for _, tx := range receipts {
		amount := tx.Payment.Amount
		settled[tx.ID] = tx.Payment.Status == journal.Settled
		switch {
		case tx.Payment.Status == journal.Unknown:
			inDoubt += amount
		case !settled[tx.ID]:
		case tx.Payment.Provider != "credit":
			bought += amount
		case tx.Delivery.Status == journal.Delivered:
			spent += amount
		default:
			held += amount
		}
	}
	if bought+l.Granted != spent+held+l.Unspent+l.Repaid {
		t.Fatalf("bought %s and granted %s, but spent %s, held %s, remaining %s and refunded %s", bought, l.Granted, spent, held, l.Unspent, l.Repaid)
	}
	if charged := money.Amount(len(bed.Stripe.Charges())) * money.Unit; charged < bought || charged > bought+inDoubt {
		t.Fatalf("cards were charged %s, for %s of credit and %s in doubt", charged, bought, inDoubt)
	}
	for receipt := range served.Range {
		if !settled[receipt.(string)] {
			t.Fatalf("%s was served and is not paid for", receipt)
		}
	}
	return held
}
