package pipeline

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

const (
	// claimMargin keeps a claim well past anything that could need it.
	claimMargin = 24 * time.Hour
	// probation is how long a payer is held to one open call, after a
	// settlement of theirs was refused once the backend had worked.
	probation = time.Hour
)

// reservation is the plan for the commit that gives a verified proof its transaction.
type reservation struct {
	// reopen is the proof's own unpaid transaction, and continued another proof's.
	reopen, continued *journal.Transaction
	// own and idempotent are the claims found on the proof and on the buyer's key.
	own, idempotent *journal.Claim
	// hopeful skips all reads, and relies on the commit to notice any history.
	hopeful bool
}

// reserve claims the proof and records the first step's intent, in one commit.
func (s *sale) reserve(plan reservation) error {
	if s.payment == nil {
		return s.unverified
	}
	if s.req.RetryOnly {
		if plan.hopeful {
			return errLookAgain
		}
		return replayed()
	}
	consent, err := s.authorize(plan.hopeful)
	if err != nil {
		return err
	}
	tx := plan.reopen
	if tx == nil {
		tx = s.newTransaction()
	}
	tx.Subject = cmp.Or(s.req.Subject, consent.Subject)
	tx.Delivery.Status, tx.CheckAt = journal.Pending, time.Time{}

	s.pending = journal.Change{}
	if err := s.claimAll(tx, plan, consent); err != nil {
		return err
	}
	s.pending.Add(s.req.Effects)
	if s.req.EffectsFor != nil {
		s.pending.Add(s.req.EffectsFor(tx.ID))
	}
	s.pending.Add(consent.Effects)
	if earlier := cmp.Or(plan.reopen, plan.continued); earlier != nil {
		s.unmark(earlier)
		s.note("retried", "continues "+earlier.ID)
	} else if key := tx.RetryKey(); key != nil {
		s.pending.Unmarked = append(s.pending.Unmarked, key)
		s.pending.Alone = !s.twinsLive
	}
	if earlier := plan.continued; earlier != nil {
		earlier.ContinuedBy, tx.Execution.Key = tx.ID, earlier.Execution.Key
		s.pending.Continued = earlier
	}

	return s.own(tx, func() {
		switch {
		case tx.Payment.Prepaid:
			tx.Payment.Status, tx.Payment.SettledAt = journal.Settled, tx.CreatedAt
			s.pending.Balances = append(s.pending.Balances, balanceChange(tx, -tx.Payment.Price.Amount))
			s.intendRun()
		case s.terms.terms.Flow == Upfront:
			tx.Payment.Status = journal.Unknown
		default:
			tx.Payment.Status = journal.Reserved
			s.intendRun()
		}
	})
}

// authorize checks consent, if the capability demands it. A hopeful refusal is
// not final, because the retry of a purchase needs no new consent.
func (s *sale) authorize(hopeful bool) (*Consent, error) {
	authorizer := s.req.Capability.Authorizer
	if authorizer == nil {
		return &Consent{}, nil
	}
	var wire Wire
	consent, problem := authorizer.Authorize(s.req, s.payment, &wire)
	switch {
	case problem == nil:
		return consent, nil
	case hopeful:
		return nil, errLookAgain
	}
	s.out.Wire = wire
	return nil, problem
}

func (s *sale) newTransaction() *journal.Transaction {
	now := s.Now()
	tx := &journal.Transaction{
		ID: journal.NewID(now), Site: s.config.Site, Mode: s.mode, CreatedAt: now,
		Capability: s.req.Capability.ID, Channel: s.req.Channel, RequestID: rand.Text(),
		Fingerprint: s.fingerprint, InputDigest: s.req.Input.Digest(),
		Payment: *s.payment, Execution: journal.Execution{Status: journal.NotStarted},
	}
	if tx.Payment.Funds = s.req.Funds; s.req.Funds == NewBalance {
		tx.Payment.Funds = journal.NewBalanceID(now)
	}
	if len(s.identity.ReplayKeys) > 0 {
		tx.Payment.ProofKey = s.identity.ReplayKeys[0]
	}
	return tx
}

// own makes this call the transaction's owner, and commits the intent that
// prepare notes. From then on a closed connection marks it for the buyer's retry.
func (s *sale) own(tx *journal.Transaction, prepare func()) error {
	s.tx, s.release = tx, s.journal.Own(tx)
	prepare()
	if err := s.write(); err != nil {
		s.release()
		s.tx = nil
		return err
	}
	s.known, s.report.Transaction = tx, tx
	s.report.Charged = tx.Payment.Prepaid && tx.Version == 1
	if key := tx.RetryKey(); key != nil {
		s.watch(journal.Mark{Key: key, TransactionID: tx.ID})
	}
	return nil
}

// watch writes the mark as soon as the buyer's connection closes.
func (s *sale) watch(mark journal.Mark) {
	s.marking.Add(1)
	s.stopWatching = context.AfterFunc(s.req.Context(), func() {
		defer s.marking.Done()
		for errors.Is(s.journal.Commit(s.ctx, journal.Change{Marks: []journal.Mark{mark}}), journal.ErrAway) && !s.unwatched.Load() {
			time.Sleep(100 * time.Millisecond)
		}
	})
}

// unwatch returns once no mark can be written, so that none lands after the conclusion.
func (s *sale) unwatch() {
	if s.stopWatching != nil && !s.unwatched.Swap(true) && !s.stopWatching() {
		s.marking.Wait()
	}
}

func (s *sale) unmark(tx *journal.Transaction) {
	if key := tx.RetryKey(); key != nil {
		s.pending.Unmarks = append(s.pending.Unmarks, journal.Mark{Key: key, TransactionID: tx.ID})
	}
}

// claimAll adds the claims that a reservation needs.
func (s *sale) claimAll(tx *journal.Transaction, plan reservation, consent *Consent) error {
	if plan.reopen == nil {
		s.claimIdentity(tx, plan, true)
	}
	// take claims a key that is free unless busy says that its holder still needs it.
	take := func(key []byte, expires time.Time, busy func(*journal.Transaction) bool, refusal *Problem) error {
		claim := journal.Claim{Key: key, TransactionID: tx.ID, ExpiresAt: expires}
		if !plan.hopeful {
			_, holder, err := s.claimant(key)
			if err != nil {
				return err
			}
			if holder != nil && holder.ID != tx.ID && busy(holder) {
				return refusal
			}
			if holder != nil {
				claim.Replaces, claim.ReplacesVersion = holder.ID, holder.Version
			}
		}
		s.pending.Claims = append(s.pending.Claims, claim)
		return nil
	}

	for i := 1; i < len(s.identity.ReplayKeys); i++ {
		if err := take(s.identity.ReplayKeys[i], s.claimExpiry(), KeepsHolds, replayed()); err != nil {
			return err
		}
	}
	for _, key := range consent.Holds {
		if err := take(key, consent.ExpiresAt, KeepsHolds, NewProblem(AuthorizationInvalid, "The consent has been used for another purchase.")); err != nil {
			return err
		}
	}
	if tx.Payment.Payer == "" || tx.Payment.Prepaid {
		return nil
	}
	key := s.probationKey(tx.Payment.Payer)
	if plan.hopeful {
		s.pending.Unmarked = append(s.pending.Unmarked, key)
		return nil
	}
	if marked, err := s.journal.Marked(s.ctx, key); err != nil || marked == nil {
		return err
	}
	// A paid call is no risk, and is still open for a moment after its buyer has the answer.
	unpaidAndOpen := func(holder *journal.Transaction) bool {
		return holder.Open() && holder.Payment.Status != journal.Settled
	}
	return take(key, s.Now().Add(probation), unpaidAndOpen,
		NewProblem(PaymentInFlight, "A recent payment from this payer was refused, so it may have only one unpaid call open at a time."))
}

// KeepsHolds reports whether a transaction, if there is one, keeps its proof and its consent from
// another purchase. A refund frees neither, unless it only undid the debit for a failed prepaid call.
func KeepsHolds(tx *journal.Transaction) bool {
	if tx == nil {
		return false
	}
	undone := tx.Payment.Prepaid && tx.Delivery.Status != journal.Delivered
	return !tx.Unpaid() || tx.Payment.Status == journal.Refunded && !undone
}

// claimIdentity points the proof and the buyer's key at tx. Unless move is set,
// it leaves alone those that point somewhere already.
func (s *sale) claimIdentity(tx *journal.Transaction, plan reservation, move bool) {
	add := func(key, ticket []byte, found *journal.Claim) {
		claim := journal.Claim{Key: key, TransactionID: tx.ID, Ticket: ticket, ExpiresAt: s.claimExpiry()}
		if found != nil {
			claim.Replaces, claim.Ticket = found.TransactionID, found.Ticket
		}
		if found == nil || move {
			s.pending.Claims = append(s.pending.Claims, claim)
		}
	}
	if len(s.identity.ReplayKeys) > 0 {
		var ticket []byte
		if s.identity.Ticket.fresh(s.Now()) {
			ticket = s.identity.Ticket.digest()
		}
		add(s.identity.ReplayKeys[0], ticket, plan.own)
	}
	if key := s.idempotencyKey(); key != nil && plan.own == nil {
		add(key, nil, plan.idempotent)
	}
}

func (s *sale) claimExpiry() time.Time {
	from := s.Now()
	if s.payment != nil && s.payment.PayableUntil.After(from) {
		from = s.payment.PayableUntil
	}
	return from.Add(max(s.req.Capability.KeepResults, 0) + claimMargin)
}

// Redelivery is for how long, at least, a delivered purchase can be had again.
func (c *Capability) Redelivery() time.Duration {
	if c.Repeatable {
		return max(c.KeepResults, claimMargin)
	}
	return max(c.KeepResults, 0)
}

// idempotencyKey is the claim key for the buyer's name for the purchase. It is
// nil unless the proof has shown who the buyer is.
func (s *sale) idempotencyKey() []byte {
	name := cmp.Or(s.req.IdempotencyKey, s.identity.IdempotencyKey)
	if name == "" || s.payment == nil || s.payment.Payer == "" {
		return nil
	}
	return journal.Key("idempotency", s.scope, s.payment.Payer, name)
}

// claimant returns the claim on a key and its transaction, or nils.
func (s *sale) claimant(key []byte) (*journal.Claim, *journal.Transaction, error) {
	claim, err := s.journal.Claim(s.ctx, key)
	if errors.Is(err, journal.ErrNotFound) {
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	tx, err := s.journal.Transaction(s.ctx, claim.TransactionID)
	return claim, tx, err
}

func (s *sale) probationKey(payer string) []byte { return journal.Key("probation", s.scope, payer) }

func (s *sale) putOnProbation() {
	if payer := s.tx.Payment.Payer; payer != "" {
		s.pending.Marks = append(s.pending.Marks, journal.Mark{Key: s.probationKey(payer), TransactionID: s.tx.ID, ExpiresAt: s.Now().Add(probation)})
	}
}
