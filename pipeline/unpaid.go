package pipeline

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// Each of a wallet's proofs is verified against its whole balance, so a wallet that holds one price
// passes any number of times, and would have the backend run for all of them. This file bounds
// that: a payer's calls run ahead of their settlements only so far, and the rest wait their turn.
const (
	// firstRuns is how many unpaid runs any payer may have at once.
	firstRuns = 4
	// runsPerPayment is how many more each settled payment earns. A wallet with one price in it thus gets
	// at most eight runs, even if the provider goes on accepting its proofs for a while after it has paid.
	runsPerPayment = 3
	// fundsLast is how long one look at a payer's funds is relied on before another is made.
	fundsLast = 5 * time.Second
	// maxTurnWait is shorter than the time that a challenge leaves for it.
	maxTurnWait = 2 * time.Minute
)

// unpaidRuns counts, for each payer, the backend runs whose payments have yet to settle. The zero value is ready.
type unpaidRuns struct {
	mu     sync.Mutex
	payers map[account]*payer
}

// account is where a payer's money is.
type account struct{ network, payer, currency string }

// payer is an account that has calls in progress. It is forgotten with the last of them.
type payer struct {
	turns   int
	waiting []*turn

	// running counts its unpaid runs, and allowed how many it may have whatever its funds.
	running, allowed int
	// committed totals the payments that are running or may have moved money. Runs beyond the allowed
	// ones must keep that within covered, which follows from the last look at the payer's funds.
	committed, covered money.Amount
	// spent is the part of committed that is no longer running.
	spent money.Amount

	fundsCheckedAt time.Time
	// fundsChecked is closed when the last look has ended.
	fundsChecked chan struct{}
}

// turn is one call's place among its payer's.
type turn struct {
	all     *unpaidRuns
	account account
	payer   *payer
	payment journal.Payment

	running bool
	// called is closed when a waiting turn is let in or turned away.
	called chan struct{}
}

func (u *unpaidRuns) newTurn(payment *journal.Payment) *turn {
	u.mu.Lock()
	defer u.mu.Unlock()
	key := account{payment.Network, payment.Payer, payment.Price.Currency}
	if u.payers == nil {
		u.payers = map[account]*payer{}
	}
	if u.payers[key] == nil {
		u.payers[key] = &payer{allowed: firstRuns}
	}
	u.payers[key].turns++
	return &turn{all: u, account: key, payer: u.payers[key], payment: *payment}
}

func (p *payer) hasRoom(t *turn) bool {
	return p.running < p.allowed || p.committed+t.payment.Authorized <= p.covered
}

func (p *payer) start(t *turn) {
	t.running = true
	p.running++
	p.committed += t.payment.Authorized
}

// callWaiting lets in the turns that now have room. If none is running, nothing more
// can make room, so it turns the rest away.
func (p *payer) callWaiting() {
	for len(p.waiting) > 0 {
		next := p.waiting[0]
		if p.hasRoom(next) {
			p.start(next)
		} else if p.running > 0 {
			return
		}
		p.waiting = p.waiting[1:]
		close(next.called)
	}
}

// take starts the turn's run if there is room, and reports whether it is running.
func (t *turn) take() bool {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	if !t.running && len(t.payer.waiting) == 0 && t.payer.hasRoom(t) {
		t.payer.start(t)
	}
	return t.running
}

// checkFunds learns how much the payer holds. Its calls share one look, and a look that fails changes nothing.
func (t *turn) checkFunds(checker FundsChecker, timeout time.Duration) {
	p := t.payer
	t.all.mu.Lock()
	if time.Since(p.fundsCheckedAt) < fundsLast {
		checked := p.fundsChecked
		t.all.mu.Unlock()
		<-checked
		return
	}
	checked := make(chan struct{})
	defer close(checked)
	p.fundsCheckedAt = time.Now()
	p.fundsChecked = checked
	// Whatever is spent from now on may or may not be in the answer, so it counts against it.
	spentBefore := p.spent
	t.all.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	funds, err := checker.Funds(ctx, &t.payment)
	if err != nil {
		return
	}
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	p.covered = spentBefore + min(funds, money.Max-spentBefore)
	p.callWaiting()
}

// await waits until the turn is running. At most maxWaiting of one payer's calls wait at once.
func (t *turn) await(ctx context.Context, maxWaiting int) *Problem {
	p := t.payer
	t.called = make(chan struct{})
	t.all.mu.Lock()
	queued := len(p.waiting) < maxWaiting
	if queued {
		p.waiting = append(p.waiting, t)
		p.callWaiting()
	}
	t.all.mu.Unlock()

	if queued {
		select {
		case <-t.called:
		case <-ctx.Done():
		case <-time.After(maxTurnWait):
		}
	}

	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	if t.running {
		return nil
	}
	p.waiting = slices.DeleteFunc(p.waiting, func(other *turn) bool { return other == t })
	return NewProblem(Unavailable, "This payer's earlier calls have not been paid for yet. Nothing was charged. Send the same request again shortly.")
}

// end gives the turn up, and adjusts what its payer may do by how its payment went.
func (t *turn) end(verdict Verdict) {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	p, amount := t.payer, t.payment.Authorized
	if t.running {
		p.running--
		switch verdict {
		case Settled:
			p.spent += amount
			p.allowed += runsPerPayment
		case Unknown:
			p.spent += amount
			p.allowed--
		case Refused:
			p.committed -= amount
			p.covered = 0
			p.allowed = 0
		case NotSent:
			p.committed -= amount
		}
		p.callWaiting()
	}
	p.turns--
	if p.turns == 0 {
		delete(t.all.payers, t.account)
	}
}
