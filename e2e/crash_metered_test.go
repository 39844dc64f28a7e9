package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/permit2"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// crashMeteredShop sells one model twice: a wallet's stream flows from /deferred, and is withheld from /authorization.
var crashMeteredShop = func() string {
	site := `
		public_url http://shop.localhost
		rail x402 {
			{$X402_KEYS}
			settle_timeout 4s
		}
		rail credit {
			pack starter 1.00 USDC
		}
		timeout 2s`
	for _, flow := range []string{"deferred", "authorization"} {
		site += fmt.Sprintf(`
			capability %[1]s {
				route POST /%[1]s
				backend POST /v1/messages
				price 0.01 USDC
				flow %[1]s
				meter llm {
					model small USDC input 1.00 output 4.00
				}
			}`, flow)
	}
	return testbed.Shop(site)
}()

// streamWorth is what the model's "slow" answer costs.
const streamWorth = 3 * money.Unit / 10_000

// streamOrder is one stream that a buyer wants. Only its buyer writes to it.
type streamOrder struct {
	call buyer.Request
	// leaves says that the buyer hangs up at the first word.
	leaves bool
	// receipts are those of its attempts that got any of the answer.
	receipts []string
	served   bool
}

func (b *llmBed) streamCall(flow, prompt string) buyer.Request {
	body := "{" + strings.Join([]string{smallModel, saying(prompt), streamed, `"max_tokens":500`}, ",") + "}"
	return b.Post("/"+flow, body).WithHeader("Anthropic-Version", "2023-06-01")
}

// attempt reads a stream, and reports whether the buyer is done with the order.
func (o *streamOrder) attempt(res *http.Response, err error) (done bool) {
	if err != nil {
		return false
	}
	defer func() { _ = res.Body.Close() }()
	if res.StatusCode != http.StatusOK {
		return res.StatusCode == http.StatusBadGateway // its runs are used up
	}
	o.receipts = append(o.receipts, res.Header.Get("Agent-Receipt"))
	for lines := bufio.NewScanner(res.Body); lines.Scan(); {
		if o.leaves && strings.Contains(lines.Text(), "text_delta") {
			return true
		}
		o.served = o.served || strings.Contains(lines.Text(), "message_stop")
	}
	return o.served
}

func TestCrashUnderLoadMetersStreams(t *testing.T) {
	t.Parallel()
	b := newLLMBed(t, crashMeteredShop)
	ctx, cancel := context.WithCancel(t.Context())
	var buying sync.WaitGroup
	defer buying.Wait()
	defer cancel()

	const buyers = 8 // every other one has a wallet
	var orders [buyers][]*streamOrder
	var served [2]atomic.Int64
	for i := range buyers {
		open := func(call buyer.Request) (*http.Response, error) { return b.account.pays(call).Open(t.Context()) }
		if i%2 == 1 {
			wallet := b.NewWallet().AlteringPermit2(func(a *permit2.Authorization) { a.Deadline = time.Now().Add(crashProofLife).Unix() })
			open = func(call buyer.Request) (*http.Response, error) { return call.OpenPaid(t.Context(), wallet.Upto) }
		}
		buying.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				flow := []string{"deferred", "authorization"}[rand.N(2)]
				order := &streamOrder{call: b.streamCall(flow, fmt.Sprint("slow.", i, ".", n)), leaves: rand.N(4) == 0}
				orders[i] = append(orders[i], order)
				for ctx.Err() == nil && !order.attempt(open(order.call)) {
					time.Sleep(rand.N(400 * time.Millisecond))
				}
				if order.served {
					served[i%2].Add(1)
				}
			}
		})
	}
	for range crashKills(t) {
		time.Sleep(100*time.Millisecond + rand.N(1500*time.Millisecond))
		b.Kill()
		b.Restart()
	}
	onCredit, byWallet := served[0].Load(), served[1].Load()
	b.Eventually("sales to go on", func() bool { return served[0].Load() > onCredit && served[1].Load() > byWallet })
	cancel()
	buying.Wait()
	b.auditStreams(slices.Concat(orders[:]...))
}

// atRest waits until every payment is decided, and returns the receipts by id.
func (b *llmBed) atRest() map[string]journal.Receipt {
	receipts := map[string]journal.Receipt{}
	b.Eventually("every payment to be decided", func() bool {
		b.Command("reconcile") // a killed node may have taken a transaction for minutes
		atRest := true
		for _, r := range listReceipts(b.t, b.Caddy) {
			receipts[r.ID] = r
			undecided := r.Payment.Status == journal.Unknown || r.Payment.Status == journal.Collecting
			atRest = atRest && !undecided && r.Delivery.Status != journal.Pending
		}
		return atRest
	})
	return receipts
}

// auditStreams holds the journal to the balance, to the chain, and to what each buyer got.
func (b *llmBed) auditStreams(orders []*streamOrder) {
	t := b.t
	receipts := b.atRest()
	owed := operatorJSON[[]journal.Receipt](t, b.Command("transactions", "--owed", "--json"))
	var debited, transferred money.Amount
	for _, r := range receipts {
		if r.Payment.Status != journal.Settled {
			continue
		}
		onCredit := r.Payment.Provider == "credit"
		if onCredit {
			debited += r.Payment.Amount
		} else {
			transferred += r.Payment.Amount
		}
		// Only a debit that is listed as owed may still be its hold. A stream that was left may be estimated a token high.
		isOwed := slices.ContainsFunc(owed, func(o journal.Receipt) bool { return o.ID == r.ID })
		isHold := onCredit && isOwed
		if r.ResourceID != "credit.starter" && !isHold && r.Payment.Amount > streamWorth+4000 {
			t.Errorf("charged more than a stream is worth: %+v", r)
		}
	}
	b.expectSpent(debited)
	if onChain := money.Amount(b.Balance(b.Merchant.Address)) * (money.Unit / money.Amount(token.USDC)); onChain != transferred {
		t.Errorf("the journal has %s from wallets, and the merchant %s", transferred, onChain)
	}

	for _, order := range orders {
		if len(order.receipts) == 0 {
			continue
		}
		last := receipts[order.receipts[len(order.receipts)-1]]
		if order.served && last.Payment.Status != journal.Settled && last.Payment.Status != journal.Lost {
			t.Errorf("served without payment: %+v", last)
		}
		if last.Payment.Provider == "credit" && len(slices.Compact(order.receipts)) > 1 {
			t.Errorf("one order was debited twice: %q", order.receipts)
		}
	}
	t.Logf("%d orders in %d transactions: %s debited, %s transferred, %d owed", len(orders), len(receipts), debited, transferred, len(owed))
}

func TestCrashSettlesWhatADeferredStreamHasUsed(t *testing.T) {
	t.Parallel()
	b := newLLMBed(t, strings.NewReplacer("timeout 2s", "timeout 5m\nidle_timeout 5m", "settle_timeout 4s", "").Replace(crashMeteredShop))
	stream, err := b.streamCall("deferred", "hang").OpenPaid(t.Context(), b.Wallet.Upto)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = stream.Body.Close() }()
	id := stream.Header.Get("Agent-Receipt")
	const used = "0.000136" // 100 tokens of input, and the first that was reported and eight more of output
	b.Eventually("the usage to be on disk", func() bool {
		return b.Send(b.Get("/.well-known/agent-commerce/receipts/"+id)).Body.Get("payment.amount") == used
	})
	b.Kill()
	if _, err := io.ReadAll(stream.Body); err == nil {
		t.Error("the stream ended cleanly")
	}
	b.Restart()

	receipt := b.atRest()[id]
	if transfers := b.Transfers(); receipt.Payment.Status != journal.Settled || len(transfers) != 2 || transfers[1].Amount != 136 {
		t.Errorf("want %s settled after the pack: %+v, and the chain has %+v", used, receipt, transfers)
	}
}

func TestCrashKeepsOnlyWhatAStreamOnCreditHasUsed(t *testing.T) {
	t.Parallel()
	b := newLLMBed(t, strings.Replace(crashMeteredShop, "timeout 2s", "timeout 5m\nidle_timeout 5m", 1))
	const used = 136 * money.Unit / 1e6 // as for a deferred stream
	open := func(prompt string) *http.Response {
		stream, err := b.account.pays(b.streamCall("authorization", prompt)).Open(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = stream.Body.Close() })
		return stream
	}
	left, cut := open("hang.1"), open("hang.2")
	b.Eventually("the usage to be on disk", func() bool { return b.runningCost(left) == used && b.runningCost(cut) == used })
	_ = left.Body.Close()
	b.Eventually("a stream that has ended to leave no running cost", func() bool { return b.runningCost(left) == 0 })
	b.charge(left.Header.Get("Agent-Receipt"))
	b.Kill()
	b.Restart()

	id := cut.Header.Get("Agent-Receipt")
	if receipt := b.atRest()[id]; receipt.Payment.Amount != used || receipt.Delivery.Status != journal.Undelivered {
		t.Errorf("want %s kept and the result owed: %+v", used, receipt)
	}
	b.expectSpent(2 * used)

	t.Log("the retry is served without another debit")
	again := open("hang.2")
	_ = again.Body.Close()
	if got := again.Header.Get("Agent-Receipt"); got != id {
		t.Errorf("the retry is the purchase %s, not %s", got, id)
	}
}

// runningCost reads what the journal has of a stream on credit, which no receipt shows.
func (b *llmBed) runningCost(stream *http.Response) (cost money.Amount) {
	j := b.OpenJournal()
	defer j.Close()
	tx, err := j.Transaction(b.t.Context(), stream.Header.Get("Agent-Receipt"))
	rollbackMust(b.t, err)
	stored, err := j.Document(b.t.Context(), tx.Site, "running cost", tx.ID+"-1")
	if errors.Is(err, journal.ErrNotFound) {
		return 0
	}
	rollbackMust(b.t, err)
	rollbackMust(b.t, cost.UnmarshalText(stored.Data))
	return cost
}
