package pipeline

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// What the backend is told about a paid call.
const (
	payerHeader       = "Agent-Payer"
	requestIDHeader   = "Agent-Request-Id"
	idempotencyHeader = "Idempotency-Key"
)

const verifyTimeout = 15 * time.Second

// sale is the paid part of a call.
type sale struct {
	*call
	// ctx outlives the buyer's connection.
	ctx context.Context

	proof       Proof // nil when the gateway resumes a purchase by itself
	identity    Identity
	header      http.Header
	fingerprint []byte

	// terms and payment are set once the proof is verified, and unverified if it was not.
	terms      *railOffer
	payment    *journal.Payment
	unverified *Problem

	// tx is the transaction that this call owns, and pending what its next commit adds.
	tx      *journal.Transaction
	pending journal.Change
	release func()
	// The state of watch.
	stopWatching func() bool
	marking      sync.WaitGroup
	unwatched    atomic.Bool
	// twinsLive says that the payer's identical purchases at other nodes have been waited on.
	twinsLive bool
	// newKey says that no run before this one has used the backend key.
	newKey bool
	// known is a transaction that the buyer may be told of.
	known *journal.Transaction
	// enclosed is what the capability's Encloser adds to the answer.
	enclosed Wire
	// leftEarly says that the buyer was gone before the answer was sent.
	leftEarly bool
}

func newSale(c *call, proof Proof) *sale {
	s := &sale{call: c, ctx: context.WithoutCancel(c.req.Context()), proof: proof}
	if proof != nil {
		s.identity = proof.Identity()
	}
	s.header, s.fingerprint = c.forwarded(c.req)
	return s
}

func (s *sale) run() *Problem {
	if problem := s.judge(s.pacers); problem != nil {
		return problem
	}
	if s.tx == nil {
		return s.enclose(s.out.Result)
	}
	return s.carryOn()
}

func (s *sale) verify() {
	for i := range s.offers {
		if s.offers[i].rail.Name == s.req.Rail {
			s.terms = &s.offers[i]
		}
	}
	if s.terms == nil {
		s.unverified = invalidPayment(fmt.Errorf("this call cannot be paid by %s", s.req.Rail))
		return
	}
	ctx := s.req.Context()
	if !s.terms.rail.Prepaid { // which asks only the journal, and that has its own time-outs
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, verifyTimeout)
		defer cancel()
	}
	start := time.Now()
	payment, err := s.terms.offer.Verify(ctx, s.req, s.proof)
	s.report.Verify = time.Since(start)
	switch {
	case err == nil:
		payment.Rail, payment.Prepaid = s.req.Rail, s.terms.rail.Prepaid
		s.payment = &payment
	case errors.Is(err, ErrUnavailable) || ctx.Err() != nil:
		s.unverified = s.unavailable("verifying a payment", err)
	default:
		s.unverified = invalidPayment(err)
	}
}

// carryOn takes an owned transaction from whatever intent was last committed
// to a result that is ready to deliver, or to its conclusion.
func (s *sale) carryOn() *Problem {
	problem := s.advance()
	if problem == nil && !s.out.Streamed {
		problem = s.enclose(s.out.Result)
	}
	switch {
	case s.tx == nil: // abandoned
	case problem != nil || s.out.Result.Declined:
		problem = cmp.Or(s.conclude(), problem)
	case s.out.Streamed:
		s.markDelivered()
	}
	if s.tx != nil {
		s.unwatch()
	}
	return problem
}

func (s *sale) advance() *Problem {
	tx := s.tx
	if tx.Payment.Status == journal.Unknown {
		if problem := s.settle(); problem != nil {
			return problem
		}
		s.intendRun()
		if problem := s.commit(); problem != nil {
			return problem
		}
	}
	if tx.Execution.Status != journal.Running {
		return nil // a stored result is to be delivered
	}
	if problem := s.runBackend(); problem != nil || tx.Execution.Status != journal.Succeeded {
		return problem
	}
	if tx.Payment.Status == journal.Reserved {
		return s.charge()
	}
	if !s.pending.Empty() {
		return s.commit()
	}
	return nil
}

// intendRun notes, for the next commit, that the backend is about to run.
func (s *sale) intendRun() {
	e := &s.tx.Execution
	if s.newKey = e.Key == ""; s.newKey {
		e.Key = rand.Text()
	}
	e.Status = journal.Running
	e.Runs++
}

func (s *sale) runBackend() *Problem {
	tx, capability := s.tx, s.req.Capability
	maps.Copy(s.header, capability.BackendHeader)
	s.header[requestIDHeader] = []string{tx.RequestID}
	s.header[idempotencyHeader] = []string{tx.Execution.Key}
	if tx.Payment.Payer != "" {
		s.header[payerHeader] = []string{tx.Payment.Payer}
	}
	run := &Run{Request: s.req, Transaction: tx, Header: s.header, Again: tx.Execution.ResultDigest != nil}
	e := s.execute(s.ctx, run, false, s.permitStream)
	if s.tx == nil {
		return e.problem
	}

	record := &tx.Execution
	record.Status, record.BackendStatus, record.Duration, record.EndedAt = e.status, e.head.Status, s.report.Execute, s.Now()
	s.pending.Add(run.Effects)
	if e.status != journal.Succeeded {
		s.recordFailure(e)
		return e.problem
	}
	if run.Charge != nil && tx.Payment.Prepaid && !run.Again && *run.Charge >= 0 && *run.Charge < tx.Payment.Price.Amount {
		s.pending.Balances = append(s.pending.Balances, balanceChange(tx, tx.Payment.Price.Amount-*run.Charge))
		tx.Payment.Price.Amount = *run.Charge
	}
	if e.problem != nil { // the buyer left
		if e.reached {
			s.markDelivered()
		}
		return e.problem
	}
	record.ResultDigest = e.digest.Sum(nil)
	if capability.KeepResults > 0 && !s.out.Streamed {
		s.pending.Result = &journal.Result{Status: e.head.Status, Header: e.head.Header, Body: e.head.Body, ExpiresAt: s.Now().Add(capability.KeepResults)}
	}
	return nil
}

// permitStream settles a result that is about to flow.
func (s *sale) permitStream(head *Result) *Problem {
	if s.tx.Payment.Status == journal.Reserved {
		if problem := s.charge(); problem != nil {
			return problem
		}
	}
	if problem := s.enclose(head); problem != nil {
		return problem
	}
	if s.req.Context().Err() == nil {
		s.unwatch() // from the first byte on, leaving does not undo the delivery
	}
	s.answer()
	s.preview()
	return nil
}

func (s *sale) enclose(result *Result) *Problem {
	encloser := s.req.Capability.Encloser
	if encloser == nil || result.Declined {
		return nil
	}
	if err := encloser.Enclose(s.req, s.known, result, &s.enclosed); err != nil {
		return s.unavailable("completing a paid answer", err)
	}
	return nil
}

func (s *sale) recordFailure(e *execution) {
	tx := s.tx
	switch {
	case e.cause != nil:
		s.note("backend_failed", e.cause.Error())
	case e.status == journal.Declined:
		s.note("backend_declined", fmt.Sprintf("the backend answered %d", e.head.Status))
		// Under the old key, a backend that remembers answers would decline for ever.
		if s.newKey && !inconclusive(e.head.Status) {
			tx.Execution.Key = ""
		}
	}
	if tx.Payment.Status != journal.Settled || tx.Delivery.Status == journal.Delivered {
		return
	}
	if tx.Payment.Prepaid {
		s.pending.Balances = append(s.pending.Balances, balanceChange(tx, tx.Payment.Price.Amount))
		tx.Payment.Status = journal.Refunded
		s.note("refunded", "returned to the balance")
	} else if e.status == journal.Declined && s.req.Capability.RefundDeclined {
		tx.Payment.Refunding = true
	}
}

// inconclusive reports whether a 4xx status leaves open that the work was, or is being, done.
func inconclusive(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusConflict || status == http.StatusTooEarly || status == http.StatusTooManyRequests
}

// charge settles after the backend has worked.
func (s *sale) charge() *Problem {
	s.tx.Payment.Status = journal.Unknown
	if problem := s.commit(); problem != nil {
		return problem
	}
	if problem := s.settle(); problem != nil {
		if problem.Code == PaymentRefused {
			s.putOnProbation()
		}
		return problem
	}
	return s.commit()
}

func (s *sale) note(kind, detail string) {
	s.pending.Events = append(s.pending.Events, journal.Event{Kind: kind, Detail: detail})
}

// write commits the owned transaction with whatever is pending.
func (s *sale) write() error {
	change := s.pending
	s.pending, change.Transaction = journal.Change{}, s.tx
	start := time.Now()
	defer func() { s.report.Journal += time.Since(start) }()
	if err := s.journal.Commit(s.ctx, change); err != nil {
		return err
	}
	s.noteBalance(change.Balances)
	return nil
}

// commit is write, and abandons the sale if it fails.
func (s *sale) commit() *Problem {
	if err := s.write(); err != nil {
		return s.abandon(err)
	}
	return nil
}
