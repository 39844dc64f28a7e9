package ratelimit

import (
	"context"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// A proof uses its address's allowance of failures while that has room. Only when the address is
// limited, or has a queue, is the sender looked up. A known sender then uses its own allowance.

const (
	// maxWait bounds a proof's wait for its turn, which is long only when the provider hangs.
	maxWait = 30 * time.Second
	// replaysPerFailure discounts used proofs, since an honest client's repeats look the same.
	replaysPerFailure = 10
)

// checkFailures refuses a proof for which no allowance of failures is left. It spends none.
func (s *Service) checkFailures(rate *Rate, caller *pipeline.Caller, proof func() pipeline.Proof) *pipeline.Problem {
	if !rate.applies() || s.buckets.wait(addressKey(rate, caller)) == 0 {
		return nil
	}
	k := s.fallbackKey(rate, caller, proof())
	if wait := s.buckets.wait(k); wait > 0 {
		return limited("failed proofs", k, wait)
	}
	return nil
}

// fallbackKey names the allowance of a proof whose address has no room: its sender's, if the
// site knows the sender, and otherwise still the address's.
func (s *Service) fallbackKey(rate *Rate, caller *pipeline.Caller, proof pipeline.Proof) key {
	if sender := s.knownSender(caller, proof); sender != "" {
		return key{rate: rate, sender: sender}
	}
	return addressKey(rate, caller)
}

// Pace implements pipeline.Pacer. Counting failures only as they end would let a
// whole burst of bad proofs through before the first was counted.
func (s *Service) Pace(req *pipeline.Request) (func(*pipeline.Problem), *pipeline.Problem) {
	rate := s.limitsOf(req.Capability).FailedProofs
	if req.Caller == nil || !rate.applies() {
		return nil, nil
	}
	k := addressKey(rate, req.Caller)
	if !s.buckets.tryEnter(k) {
		k = s.fallbackKey(rate, req.Caller, req.Proof)
		if problem := s.queue(req.Context(), k); problem != nil {
			return nil, problem
		}
	}
	return func(problem *pipeline.Problem) { s.buckets.leave(k, problem == nil, cost(rate, req, problem)) }, nil
}

// queue opens a proof under an allowance, as soon as that has room.
func (s *Service) queue(ctx context.Context, k key) *pipeline.Problem {
	turn := s.buckets.enter(k)
	if turn == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	wait, err := s.buckets.await(ctx, k, turn)
	switch {
	case err != nil:
		return pipeline.NewProblem(pipeline.Unavailable,
			"Earlier proofs from this address are still being verified. Send the same request again shortly.")
	case wait > 0:
		return limited("failed proofs", k, wait)
	}
	return nil
}

// cost is how much of the allowance a proof uses, given what came of verifying it.
func cost(rate *Rate, req *pipeline.Request, problem *pipeline.Problem) time.Duration {
	switch {
	case problem == nil:
		return 0
	case problem.Code == pipeline.PaymentInvalid, problem.Code == pipeline.AuthorizationInvalid:
		return rate.interval()
	case problem.Code == pipeline.Unavailable && req.Context().Err() != nil:
		// The sender hung up before the verdict, which must not be a way round the limit.
		return rate.interval()
	case problem.Code == pipeline.PaymentReplayed:
		return rate.interval() / replaysPerFailure
	}
	return 0
}

// Observe implements pipeline.Observer. It learns who has paid, and counts refused settlements.
func (s *Service) Observe(report *pipeline.Report) {
	// A standing credential has no proof key, and is known without being remembered.
	if tx := report.Transaction; report.Charged && tx != nil && tx.Payment.Payer != "" && tx.Payment.ProofKey != nil {
		s.notes.add(payerNote(tx.Payment.Sender()))
	}
	req := report.Request
	if req == nil || req.Caller == nil || report.Problem == nil || !report.Problem.Rejected() {
		return
	}
	rate := s.limitsOf(req.Capability).FailedProofs
	if !rate.applies() {
		return
	}
	// The proof may have come in under either allowance, so both pay for it.
	s.buckets.take(addressKey(rate, req.Caller))
	sender := vouchedFor(req.Caller)
	if sender == "" && report.Transaction != nil {
		sender = report.Transaction.Payment.Sender()
	}
	if sender != "" {
		s.buckets.take(key{rate: rate, sender: sender})
	}
}
