// Package history fills a journal with made-up past sales, for the console's benchmark and pictures.
package history

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/sqlite"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// History is a site's sales over a time that ends now. Trade grows over that time.
type History struct {
	Site         string
	Mode         journal.Mode
	Sales        int
	Over         time.Duration
	Capabilities []string // the first sell most
	// Owed is about how many of the sales were not delivered, and Balances how many buyers were granted credit.
	Owed, Balances int
	// Result, if set, is what every sale answered. Recent sales then have the claims and
	// results that the default retention keeps, and an hour's that are due for pruning.
	Result []byte
}

// Payer is the address of the nth buyer. The first buy most, and there is one for every ten sales.
func Payer(n int) string { return Reference(-n - 1)[:42] }

// Balance is the id of the nth balance. Like real ones, these begin with times, which are a quarter of an hour apart.
func Balance(n int) string {
	opened := time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(n) * 15 * time.Minute)
	return "bal_" + journal.FirstID(opened)[:10] + Payer(n)[2:24]
}

// Reference is the transaction hash of the nth sale.
func Reference(n int) string { return fmt.Sprintf("0x%x", sha256.Sum256(fmt.Append(nil, n))) }

// Write commits the sales to the SQLite journal at path.
func (h History) Write(ctx context.Context, path string) (err error) {
	store, err := sqlite.Open(ctx, path)
	if err != nil {
		return err
	}
	j := journal.New(store, time.Now)
	defer func() { err = errors.Join(err, j.Close()) }()

	random, start := rand.New(rand.NewPCG(1, 2)), time.Now().Add(-h.Over)
	var commits errgroup.Group
	commits.SetLimit(1024) // which share an fsync
	for n := 0; n < h.Sales && ctx.Err() == nil; n++ {
		progress := math.Pow(float64(n)/float64(h.Sales), 0.7)
		progress += 0.014 * math.Sin(progress*8*math.Pi) // busy weeks and slack ones
		tx := h.sale(n, start.Add(time.Duration(progress*float64(h.Over))), random)
		if random.IntN(h.Sales) < h.Owed {
			tx.Delivery = journal.Delivery{Status: journal.Undelivered}
		}
		luck := random.IntN(1000)
		if h.Balances > 0 && luck >= 950 { // one in twenty is paid from credit, and the first balances pay most
			p := &tx.Payment
			p.Rail, p.Prepaid, p.Network, p.Reference = "credit", true, "", ""
			p.Payer = Balance(int(math.Pow(random.Float64(), 2) * float64(h.Balances)))
			p.Price.Currency = "USDC"
		}
		then := journal.New(store, func() time.Time { return tx.CreatedAt.Add(time.Second) }) // which dates its entries
		commits.Go(func() error { return commit(ctx, then, h.retained(tx), luck) })
	}
	for n := range h.Balances {
		grant := journal.BalanceChange{ID: Balance(n), Site: h.Site, Mode: h.Mode, Currency: "USDC", Amount: 100 * money.Unit, ByOperator: true}
		commits.Go(func() error {
			return j.Commit(ctx, journal.Change{Effects: journal.Effects{Balances: []journal.BalanceChange{grant}}})
		})
	}
	return errors.Join(commits.Wait(), ctx.Err())
}

func (h History) sale(n int, at time.Time, random *rand.Rand) *journal.Transaction {
	skewed := func(among int) int { return int(math.Pow(random.Float64(), 2) * float64(among)) }
	const cent = money.Unit / 100
	capability, digest := skewed(len(h.Capabilities)), journal.Key(Reference(n))
	tx := &journal.Transaction{
		ID: journal.NewID(at), CreatedAt: at, Site: h.Site, Mode: h.Mode, RequestID: fmt.Sprintf("%x", digest[:16]),
		Capability: h.Capabilities[capability], Channel: []string{"http", "mcp", "a2a"}[skewed(3)], Fingerprint: digest, InputDigest: digest,
		Payment: journal.Payment{
			Status: journal.Settled, Rail: "x402", Payer: Payer(skewed(h.Sales/10 + 1)), Network: token.Network, ProofKey: digest, Reference: Reference(n),
			Price: money.Price{Amount: []money.Amount{8, 25, 12, 2, 5}[capability%5] * cent, Currency: "USDC"}, SettledAt: at.Add(900 * time.Millisecond),
		},
		Execution: journal.Execution{
			Status: journal.Succeeded, Runs: 1, BackendStatus: 200, Duration: 80 * time.Millisecond, EndedAt: at.Add(80 * time.Millisecond), ResultDigest: digest,
		},
		Delivery: journal.Delivery{Status: journal.Delivered, At: at.Add(time.Second)},
	}
	switch p, way := &tx.Payment, random.IntN(100); {
	case way < 3:
		p.Rail, p.Payer, p.Network, p.Reference, p.Price = "stripe", "", "", "pi_"+p.Reference[2:26], money.Price{Amount: 50 * cent, Currency: "USD"}
	case way < 30:
		p.Rail = "mpp"
	}
	return tx
}

// retained is a sale with what has not been pruned of it.
func (h History) retained(tx *journal.Transaction) journal.Change {
	const day = 24 * time.Hour
	change, age := journal.Change{Transaction: tx}, time.Since(tx.CreatedAt)-time.Hour
	if h.Result != nil && age < 2*day {
		change.Claims = []journal.Claim{{Key: tx.Payment.ProofKey, TransactionID: tx.ID, ExpiresAt: tx.CreatedAt.Add(2 * day)}}
	}
	if h.Result != nil && age < day {
		change.Result = &journal.Result{Status: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: h.Result, ExpiresAt: tx.CreatedAt.Add(day)}
	}
	return change
}

// commit writes a sale. Of a thousand, twenty are refunded and ten refused.
func commit(ctx context.Context, j *journal.Journal, change journal.Change, luck int) error {
	tx := change.Transaction
	statuses := []journal.PaymentStatus{journal.Settled}
	if luck >= 20 && luck < 30 {
		statuses = []journal.PaymentStatus{journal.Unknown, journal.Refused}
		tx.Payment.Reference, tx.Payment.SettledAt, tx.Delivery = "", time.Time{}, journal.Delivery{Status: journal.Undelivered}
	}
	for _, tx.Payment.Status = range statuses {
		if err := j.Commit(ctx, change); err != nil {
			return err
		}
		change = journal.Change{Transaction: tx}
	}
	if luck < 20 {
		tx.Refund("")
		return j.Commit(ctx, change)
	}
	return nil
}
