package e2e

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/permit2"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/solana"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// crashShop is the Caddyfile that a crashLedger buys from, on a journal such as "sqlite {$JOURNAL}".
// Any number of nodes can run it as one site. Its time-outs are short so that proofs can be too.
func crashShop(journal string) string {
	return `{$SITE} {
		agent_commerce {
			journal ` + journal + `
			public_url http://shop.localhost
			rail x402 {
				network base-sepolia {
					transfer eip3009 permit2
					pay_to {$MERCHANT}
					facilitator {$FACILITATOR}
					rpc {$RPC}
					rpc_rate 1000
				}
				{$SOLANA}
				settle_timeout 4s
			}
			rail mpp {
				network base-sepolia
				{$TEMPO}
			}
			price 0.01 USDC
			timeout 2s
			capability work {
				route POST /authorization
				flow authorization
			}
			capability order {
				route POST /upfront
				flow upfront
			}
		}
		reverse_proxy {$BACKEND}
	}`
}

// crashProofLife is how long a payment that was never sent can stay unknown.
const crashProofLife = 11 * time.Second

// crashHabit is what a buyer does when a purchase fails.
type crashHabit int

const (
	crashPaysAfresh   crashHabit = iota // as a stock client does
	crashResendsProof                   // until it is challenged again
	crashSendsKey                       // pays afresh, under one Idempotency-Key
	crashGivesUp
)

// crashOrder is one thing that a buyer wants once. Only its buyer writes to it.
type crashOrder struct {
	body    string
	upfront bool
	habit   crashHabit
	nonces  []common.Hash
	served  bool
}

// crashLedger buys from gateways that are being killed, and keeps its own books:
// what each buyer signed and got, what the backend ran, and what the chain moved.
//
//	ledger := newCrashLedger(t, bed)
//	stop := ledger.buyFrom(nodes...)
//	// kill, pause and restart the nodes
//	stop()
//	ledger.audit(nodes[0])
type crashLedger struct {
	t   *testing.T
	bed *testbed.Bed
	// habits are those that orders take in turn.
	habits []crashHabit

	mu     sync.Mutex
	orders []*crashOrder
	runs   map[string]int // by order body

	served atomic.Int64
}

func newCrashLedger(t *testing.T, bed *testbed.Bed) *crashLedger {
	l := &crashLedger{t: t, bed: bed, runs: map[string]int{}, habits: []crashHabit{crashPaysAfresh, crashResendsProof, crashSendsKey, crashGivesUp}}
	bed.Backend.Handle(func(w http.ResponseWriter, r *http.Request) {
		var body json.RawMessage
		_ = json.NewDecoder(r.Body).Decode(&body) // a body that was cut short is no order's
		l.mu.Lock()
		l.runs[string(body)]++
		l.mu.Unlock()
		time.Sleep(rand.N(200 * time.Millisecond))
		_, _ = w.Write(body)
	})
	loseSomeAnswers := func(w http.ResponseWriter, r *http.Request, work http.HandlerFunc) {
		if rand.N(20) == 0 {
			fault.WorkThen(fault.Drop)(w, r, work)
		} else {
			work(w, r)
		}
	}
	bed.Facilitator.Settle.Set(loseSomeAnswers)
	bed.Tempo.Submit.Set(loseSomeAnswers)
	return l
}

// buyFrom keeps buyers at work until stop is called. Each request goes to any of the nodes.
func (l *crashLedger) buyFrom(nodes ...*testbed.Caddy) (stop func()) {
	return l.employ(24, func(ctx context.Context, order *crashOrder, wallet buyer.Wallet) { l.pursue(ctx, order, wallet, nodes) })
}

// employ has buyers pursue one order after another, until stop is called. That first waits for sales to go on.
func (l *crashLedger) employ(buyers int, pursue func(context.Context, *crashOrder, buyer.Wallet)) (stop func()) {
	ctx, cancel := context.WithCancel(l.t.Context())
	var buying sync.WaitGroup
	for range buyers {
		wallet := l.bed.NewWallet().Altering(func(a *token.Authorization) { a.ValidBefore = time.Now().Add(crashProofLife).Unix() })
		wallet = wallet.AlteringPermit2(func(a *permit2.Authorization) { a.Deadline = time.Now().Add(crashProofLife).Unix() })
		buying.Go(func() {
			for ctx.Err() == nil {
				order := l.newOrder()
				if pursue(ctx, order, wallet); order.served {
					l.served.Add(1)
				}
			}
		})
	}
	l.t.Cleanup(func() {
		cancel()
		buying.Wait()
	})
	return func() {
		paid, served := len(l.bed.Transfers()), l.served.Load()
		l.bed.Eventually("sales to go on", func() bool { return l.served.Load() > served && len(l.bed.Transfers()) > paid })
		cancel()
		buying.Wait()
	}
}

func (l *crashLedger) newOrder() *crashOrder {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := len(l.orders)
	order := &crashOrder{body: fmt.Sprintf(`{"order":%d}`, n), upfront: rand.N(2) == 0, habit: l.habits[n%len(l.habits)]}
	l.orders = append(l.orders, order)
	return order
}

// pursue tries until the order is served or given up. A request, once sent, is
// never cut short by the buyer, who would then not know what it was sent.
func (l *crashLedger) pursue(ctx context.Context, order *crashOrder, wallet buyer.Wallet, nodes []*testbed.Caddy) {
	ways := []buyer.Method{wallet.X402, wallet.Permit2, wallet.MPP, crashOnTempo(l.bed, wallet), crashOnSolana(l.bed, wallet)}
	path, pay := "/authorization", ways[rand.N(len(ways))]
	if order.upfront {
		path = "/upfront"
	}
	request := func() buyer.Request {
		call := nodes[rand.N(len(nodes))].Post(path, order.body)
		if order.habit == crashSendsKey {
			return call.WithHeader("Idempotency-Key", order.body)
		}
		return call
	}
	var proof buyer.Proof
	for ; ctx.Err() == nil; time.Sleep(rand.N(400 * time.Millisecond)) {
		if proof.Header == "" {
			challenge, err := request().Send(l.t.Context())
			if err != nil || challenge.Status != http.StatusPaymentRequired {
				continue
			}
			if proof, err = pay(challenge); err != nil {
				l.t.Errorf("paying %s: %v", challenge, err)
				return
			}
			order.nonces = append(order.nonces, crashNonce(proof))
		}
		res, err := request().With(proof).Send(l.t.Context())
		if order.served = err == nil && res.Status == http.StatusOK; order.served && res.Body.String() != order.body {
			l.t.Errorf("%s was served %s", order.body, res.Body)
		}
		if order.served || order.habit == crashGivesUp {
			return
		}
		if order.habit != crashResendsProof || err == nil && res.Status == http.StatusPaymentRequired {
			proof = buyer.Proof{}
		}
	}
}

// audit waits until the journal is at rest, then holds it to the ledger's books.
func (l *crashLedger) audit(node *testbed.Caddy) {
	t, bed := l.t, l.bed
	bed.Tempo.Advance(time.Minute) // past the expiry of whatever was never sent
	bed.ExpireSolana()
	var receipts []journal.Receipt
	bed.Eventually("every payment to be decided", func() bool {
		node.Command("reconcile") // a killed node may have taken a transaction for minutes
		receipts = operatorJSON[[]journal.Receipt](t, node.Command("transactions", "--json"))
		return !slices.ContainsFunc(receipts, func(r journal.Receipt) bool {
			return r.Payment.Status == journal.Unknown || r.Delivery.Status == journal.Pending
		})
	})
	settled := map[string]journal.Receipt{}
	for _, receipt := range receipts {
		if reference := receipt.Payment.ExternalReference; receipt.Payment.Status == journal.Settled {
			if _, twice := settled[reference]; twice {
				t.Errorf("the journal counts transfer %q twice", reference)
			}
			settled[reference] = receipt
		}
	}
	owed := operatorJSON[[]journal.Receipt](t, node.Command("transactions", "--owed", "--json"))

	spent, served, charged, unserved := l.spentNonces(), 0, 0, 0
	for _, order := range l.orders {
		var transfers []string
		for _, nonce := range order.nonces {
			if hash, ok := spent[nonce]; ok {
				transfers = append(transfers, hash)
			}
		}
		if charged += len(transfers); order.served {
			served++
		}
		l.mu.Lock()
		runs := l.runs[order.body]
		l.mu.Unlock()
		switch {
		case len(transfers) > 1:
			t.Errorf("charged twice: %+v in %s", order, transfers)
		case len(transfers) == 0 && (order.served || order.upfront && runs > 0):
			t.Errorf("served or run without payment: %+v", order)
		case runs > 3*len(order.nonces):
			t.Errorf("%d backend runs for %+v", runs, order)
		case len(transfers) == 0:
		case settled[transfers[0]].ID == "":
			t.Errorf("the journal lacks transfer %s, for %+v", transfers[0], order)
		case !order.served:
			unserved++
			if !slices.ContainsFunc(owed, func(r journal.Receipt) bool { return r.ID == settled[transfers[0]].ID }) {
				t.Errorf("paid, and neither served nor owed: %+v has %+v", order, settled[transfers[0]])
			}
		}
	}

	onSolana, _ := bed.Solana.Balance(bed.SolanaMerchant.Address, solana.USDC)
	units := bed.Balance(bed.Merchant.Address) + bed.Tempo.Balance(bed.Merchant.Address) + int64(onSolana)
	balance := money.Amount(units) * (money.Unit / money.Amount(token.USDC))
	if total := exportedTotal(t, node); total != balance || len(settled) != charged {
		t.Errorf("the journal has %s in %d payments and the merchant %s in %d; %d were served", total, len(settled), balance, charged, served)
	}
	t.Logf("%d orders in %d transactions: %d charged (%s USDC), %d served, %d paid and not served, %d listed as owed",
		len(l.orders), len(receipts), charged, balance, served, unserved, len(owed))
}

// spentNonces returns the transaction that spent each nonce, as the chain tells it.
func (l *crashLedger) spentNonces() map[common.Hash]string {
	l.bed.Chain.Sync()
	events, err := l.bed.Chain.Client.FilterLogs(l.t.Context(), ethereum.FilterQuery{
		Addresses: []common.Address{token.Address}, Topics: [][]common.Hash{{token.ABI.Events["AuthorizationUsed"].ID}},
	})
	if err != nil {
		l.t.Fatal(err)
	}
	spent := permit2Nonces(l.t, l.bed)
	for _, event := range events {
		spent[event.Topics[2]] = event.TxHash.Hex()
	}
	for _, payment := range l.bed.TempoPayments() {
		spent[payment.Memo] = payment.Tx.Hex()
	}
	for _, payment := range l.bed.SolanaTransfers() {
		spent[common.Hash(payment.Message)] = payment.ID
	}
	return spent
}

// exportedTotal sums the export's "received" column.
func exportedTotal(t *testing.T, node *testbed.Caddy, args ...string) (total money.Amount) {
	t.Helper()
	out := node.Command(append([]string{"export"}, args...)...)
	rows, err := csv.NewReader(strings.NewReader(out.Stdout)).ReadAll()
	if err != nil || out.Exit != 0 {
		t.Fatalf("export: %v, %s", err, out)
	}
	for _, row := range rows[1:] {
		total += signedAmount(t, row[slices.Index(rows[0], "received")])
	}
	return total
}
