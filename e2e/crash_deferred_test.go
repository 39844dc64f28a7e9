package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/pgtest"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

var crashDeferredShop = testbed.Shop(`
	public_url http://shop.localhost
	rail x402 {
		{$X402_KEYS}
		settle_timeout 4s
	}
	capability lookup {
		route POST /lookup
		price 0.01 USDC
		timeout 2s
		flow deferred
	}`)

func TestCrashUnderLoadCollectsDeferredSales(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(crashDeferredShop)
	crashWhileDeferring(t, bed, bed.Caddy)
}

func TestPostgresNodesShareOneAllowance(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.UsePostgres(pgtest.New(t).URL)
	bed.Lease = testbed.ShortLease
	crashWhileDeferring(t, bed, postgresNodes(bed, crashDeferredShop)...)
}

// spendthrift is a wallet that goes on buying after its money has run out, several calls at a time.
type spendthrift struct {
	wallet buyer.Wallet
	mu     sync.Mutex
	// served are the receipts of the results that it got.
	served []string
	broke  bool
}

func crashWhileDeferring(t *testing.T, bed *testbed.Bed, nodes ...*testbed.Caddy) {
	bed.Facilitator.Settle.Set(fault.Delay(200 * time.Millisecond))
	ctx, cancel := context.WithCancel(t.Context())
	var buying sync.WaitGroup
	defer buying.Wait()
	defer cancel()
	var mu sync.Mutex
	var payers []*spendthrift
	for range 4 {
		buying.Go(func() {
			for ctx.Err() == nil {
				payer := overspend(ctx, t, bed, nodes)
				mu.Lock()
				payers = append(payers, payer)
				mu.Unlock()
			}
		})
	}
	for range crashKills(t) {
		time.Sleep(100*time.Millisecond + rand.N(1500*time.Millisecond))
		node := nodes[rand.N(len(nodes))]
		node.Kill()
		node.Restart()
	}
	bed.Eventually("a loss", func() bool {
		return slices.ContainsFunc(listReceipts(t, nodes[0]), func(r journal.Receipt) bool { return r.Payment.Status == journal.Lost })
	})
	cancel()
	buying.Wait()
	auditDeferred(t, bed, nodes[0], payers)
}

func listReceipts(t *testing.T, node *testbed.Caddy) []journal.Receipt {
	return operatorJSON[[]journal.Receipt](t, node.Command("transactions", "--json"))
}

// overspend funds a new wallet for a few calls, and buys with it until it is turned away.
func overspend(ctx context.Context, t *testing.T, bed *testbed.Bed, nodes []*testbed.Caddy) *spendthrift {
	wallet := buyer.NewWallet().Altering(func(a *token.Authorization) { a.ValidBefore = time.Now().Add(crashProofLife).Unix() })
	if _, err := bed.Chain.Faucet(wallet.Address, (3+rand.Int64N(8))*deferredPrice); err != nil {
		t.Error(err)
	}
	s := &spendthrift{wallet: wallet}
	for ctx.Err() == nil && !s.broke {
		var round sync.WaitGroup
		for range 1 + rand.N(4) {
			call := nodes[rand.N(len(nodes))].Post("/lookup", fmt.Sprintf(`{"n":%d}`, rand.Int32()))
			round.Go(func() { s.buy(t.Context(), call) })
		}
		round.Wait()
		time.Sleep(rand.N(300 * time.Millisecond))
	}
	return s
}

func (s *spendthrift) buy(ctx context.Context, call buyer.Request) {
	res, err := call.Buy(ctx, s.wallet.X402)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil: // the node is down
	case res.Status == http.StatusOK:
		s.served = append(s.served, res.Receipt())
	case res.Status == http.StatusPaymentRequired:
		s.broke = true
	}
}

// auditDeferred holds the journal to the chain, and to what each payer got.
func auditDeferred(t *testing.T, bed *testbed.Bed, node *testbed.Caddy, payers []*spendthrift) {
	var receipts []journal.Receipt
	bed.Eventually("every payment to be decided", func() bool {
		node.Command("reconcile") // a killed node may have taken a transaction for minutes
		receipts = listReceipts(t, node)
		return !slices.ContainsFunc(receipts, func(r journal.Receipt) bool {
			status := r.Payment.Status
			return status == journal.Unknown || status == journal.Collecting || r.Delivery.Status == journal.Pending
		})
	})
	type tally struct {
		payer  string
		status journal.PaymentStatus
	}
	counts := map[tally]int{}
	statusOf := map[string]journal.PaymentStatus{}
	for _, r := range receipts {
		counts[tally{r.Payment.Payer, r.Payment.Status}]++
		statusOf[r.ID] = r.Payment.Status
	}
	paid := map[string]int{}
	for _, transfer := range bed.Transfers() {
		paid[transfer.From.Hex()]++
	}

	var served, lost int
	for _, s := range payers {
		payer := s.wallet.Address.Hex()
		settled, losses := counts[tally{payer, journal.Settled}], counts[tally{payer, journal.Lost}]
		if settled != paid[payer] || losses > paid[payer] {
			t.Errorf("%s has paid for %d calls, and the journal has %d settled and %d lost", payer, paid[payer], settled, losses)
		}
		for _, id := range s.served {
			if status := statusOf[id]; status != journal.Settled && status != journal.Lost {
				t.Errorf("%s was served, and its payment is %q", id, status)
			}
		}
		served += len(s.served)
		lost += losses
	}
	t.Logf("%d wallets were served %d times: %d payments and %d losses", len(payers), served, len(bed.Transfers()), lost)
}
