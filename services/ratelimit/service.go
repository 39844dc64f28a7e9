// Package ratelimit limits calls and failed proofs by client address, on every channel.
package ratelimit

import (
	"cmp"
	"context"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	// maxWait bounds a proof's wait for its turn, which is long only when the provider hangs.
	maxWait = 30 * time.Second
	// replaysPerFailure discounts used proofs, since an honest client's repeats look the same.
	replaysPerFailure = 10
)

var defaultFailedProofs = Rate{Count: 100, Per: caddy.Duration(time.Minute)}

func init() {
	caddy.RegisterModule(Service{})
	caddy.RegisterModule(Modifier{})
}

// Service holds a site's limits and enforces all of them. Every site has it.
type Service struct {
	Limits

	own     map[*pipeline.Capability]*Limits
	buckets *buckets
}

// CaddyModule implements caddy.Module.
func (Service) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.services.rate_limit", New: func() caddy.Module { return new(Service) }}
}

// Modifier gives one capability limits of its own.
type Modifier struct {
	Limits

	capability *pipeline.Capability
}

// CaddyModule implements caddy.Module.
func (Modifier) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.modifiers.rate_limit", New: func() caddy.Module { return new(Modifier) }}
}

// Modify implements pipeline.Modifier. It leaves itself for the service to find.
func (m *Modifier) Modify(p *pipeline.Pipeline, c *pipeline.Capability) error {
	m.capability = c
	return p.Bind(m)
}

// Mount implements pipeline.Mounter.
func (s *Service) Mount(p *pipeline.Pipeline) error {
	s.FailedProofs = cmp.Or(s.FailedProofs, &defaultFailedProofs)
	s.buckets, s.own = newBuckets(maxBuckets, p.Now), map[*pipeline.Capability]*Limits{}
	for _, m := range pipeline.Guests[*Modifier](p) {
		s.own[m.capability] = &Limits{cmp.Or(m.Calls, s.Calls), cmp.Or(m.Unpaid, s.Unpaid), cmp.Or(m.FailedProofs, s.FailedProofs)}
	}
	return nil
}

// limitsOf returns no limits for what the gateway does by itself.
func (s *Service) limitsOf(req *pipeline.Request) Limits {
	if req == nil || req.Caller == nil {
		return Limits{}
	}
	return *cmp.Or(s.own[req.Capability], &s.Limits)
}

// keyOf names the client's bucket.
func keyOf(rate *Rate, req *pipeline.Request) key { return key{rate, req.Caller.Client().As16()} }

func limited(what string, rate *Rate, wait time.Duration) *pipeline.Problem {
	problem := pipeline.NewProblem(pipeline.RateLimited, "This address is over its limit of %s, %s. This request was not charged.", what, rate)
	problem.RetryAfter = wait
	return problem
}

// Admit implements pipeline.Guard.
func (s *Service) Admit(req *pipeline.Request) *pipeline.Problem {
	limits := s.limitsOf(req)
	if rate := limits.FailedProofs; rate.applies() && req.Rail != "" {
		if wait := s.buckets.wait(keyOf(rate, req)); wait > 0 {
			return limited("failed proofs", rate, wait)
		}
	}
	if rate := limits.Unpaid; rate.applies() && req.Rail == "" {
		if wait := s.buckets.take(keyOf(rate, req)); wait > 0 {
			return limited("unpaid calls", rate, wait)
		}
	}
	if rate := limits.Calls; rate.applies() {
		if wait := s.buckets.take(keyOf(rate, req)); wait > 0 {
			return limited("calls", rate, wait)
		}
	}
	return nil
}

// Pace implements pipeline.Pacer. Counting failures as they end would let a
// whole burst of bad proofs through before the first was counted.
func (s *Service) Pace(req *pipeline.Request) (func(*pipeline.Problem), *pipeline.Problem) {
	rate := s.limitsOf(req).FailedProofs
	if !rate.applies() {
		return nil, nil
	}
	k := keyOf(rate, req)
	if turn := s.buckets.enter(k); turn != nil {
		ctx, cancel := context.WithTimeout(req.Context(), maxWait)
		defer cancel()
		if wait, err := s.buckets.await(ctx, k, turn); err != nil {
			return nil, pipeline.NewProblem(pipeline.Unavailable, "Earlier proofs from this address are still being verified. Send the same request again shortly.")
		} else if wait > 0 {
			return nil, limited("failed proofs", rate, wait)
		}
	}
	return func(problem *pipeline.Problem) { s.buckets.leave(k, problem == nil, cost(rate, req, problem)) }, nil
}

// cost is how much of the allowance a judged proof uses.
func cost(rate *Rate, req *pipeline.Request, problem *pipeline.Problem) time.Duration {
	switch {
	case problem == nil:
		return 0
	case problem.Code == pipeline.PaymentInvalid, problem.Code == pipeline.AuthorizationInvalid,
		problem.Code == pipeline.Unavailable && req.Context().Err() != nil: // or hanging up would be a way round
		return rate.interval()
	case problem.Code == pipeline.PaymentReplayed:
		return rate.interval() / replaysPerFailure
	}
	return 0
}

// Observe implements pipeline.Observer. It counts the failures that come before
// or after a proof is judged: one that is malformed, and a refused settlement.
func (s *Service) Observe(report *pipeline.Report) {
	problem := report.Problem
	if problem == nil {
		return
	}
	failed := problem.Code == pipeline.PaymentRefused || problem.Code == pipeline.PaymentInvalid && report.Verify == 0
	if rate := s.limitsOf(report.Request).FailedProofs; failed && rate.applies() {
		s.buckets.take(keyOf(rate, report.Request))
	}
}

var (
	_ pipeline.Mounter      = (*Service)(nil)
	_ pipeline.Guard        = (*Service)(nil)
	_ pipeline.Pacer        = (*Service)(nil)
	_ pipeline.Observer     = (*Service)(nil)
	_ pipeline.Modifier     = (*Modifier)(nil)
	_ caddy.Validator       = (*Limits)(nil)
	_ caddyfile.Unmarshaler = (*Limits)(nil)
)
