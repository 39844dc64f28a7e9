package pipeline

import (
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// Pacer is a guest that paces proofs on their way to being verified.
type Pacer interface {
	// Pace may wait, and may turn the request away. Otherwise done, unless nil, is called once: before the
	// backend runs or any money moves, with nil if the proof is good. It is called for a malformed
	// proof too, and a second time for one that has waited its turn and must be verified again.
	Pace(*Request) (done func(*Problem), refusal *Problem)
}

// limits wrap a sale: the site's bound on paid calls, the pacers, and the bound on one payer's unpaid runs.
type limits struct {
	site *Pipeline
	req  *Request

	// paced are the pacers that wait to hear about the proof.
	paced []func(*Problem)
	// turn is the payer's place among its unpaid runs, once it has asked for one.
	turn *turn
}

// errMustWait is how a sale tells its limits that the payer has too many unpaid runs. No buyer sees it.
var errMustWait = NewProblem(Unavailable, "The payer's earlier calls have yet to settle.")

// around runs a sale within the limits. A sale that has had to wait starts again
// from its first step, because the payer's earlier calls may have spent its money.
func (l *limits) around(sell func() Outcome) Outcome {
	most := l.site.config.MaxInFlight
	inFlight := l.site.inFlight.Add(1)
	defer l.site.inFlight.Add(-1)
	if inFlight > most {
		return Outcome{Problem: NewProblem(Unavailable, "The gateway is at its limit of %d paid calls at once. Nothing was charged.", most)}
	}
	defer func() {
		l.reserved(errNoVerdict) // only after a panic or a pacer's refusal is anyone still waiting
		l.settled(NotSent)
	}()

	for {
		if problem := l.pace(); problem != nil {
			return Outcome{Problem: problem}
		}
		out := sell()
		if out.Problem != errMustWait {
			return out
		}
		if problem := l.turn.await(l.req.Context(), int(most/2)); problem != nil {
			return Outcome{Problem: problem}
		}
	}
}

var errNoVerdict = NewProblem(Unavailable, "The proof could not be checked.")

func (l *limits) pace() *Problem {
	for _, pacer := range l.site.pacers {
		done, refusal := pacer.Pace(l.req)
		if refusal != nil {
			l.reserved(refusal)
			return refusal
		}
		if done != nil {
			l.paced = append(l.paced, done)
		}
	}
	return nil
}

// reserved tells the pacers what became of the proof.
func (l *limits) reserved(problem *Problem) {
	if problem == errMustWait {
		problem = nil
	}
	for _, done := range l.paced {
		done(problem)
	}
	l.paced = nil
	if problem == nil {
		l.req.Caller.paid()
	}
}

// takeUnpaidRun returns errMustWait unless the payer may have the backend run before this payment is settled.
func (l *limits) takeUnpaidRun(payment *journal.Payment) *Problem {
	if payment.Payer == "" { // each card token is good for one call, and nothing links them
		return nil
	}
	if l.turn == nil {
		l.turn = l.site.unpaid.newTurn(payment)
	}
	if l.turn.take() {
		return nil
	}
	if checker, ok := l.site.Rail(payment.Rail).(FundsChecker); ok {
		l.turn.checkFunds(checker, l.site.config.Patience)
		if l.turn.take() {
			return nil
		}
	}
	return errMustWait
}

// settled ends the payer's unpaid run, if this sale has one. NotSent stands for any end without a settlement.
func (l *limits) settled(verdict Verdict) {
	if l.turn != nil {
		l.turn.end(verdict)
		l.turn = nil
	}
}
