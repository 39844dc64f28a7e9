package pipeline

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// call is one request's way through the pipeline.
type call struct {
	*Pipeline
	req    *Request
	out    Outcome
	report Report
	offers []railOffer
	sale   *sale // nil unless the request carries a proof
}

// Call takes a request as far as its answer. The adapter must Finish the outcome.
func (p *Pipeline) Call(req *Request) *Outcome {
	c := p.newCall(req)
	c.guarded(c.run)
	return &c.out
}

func (p *Pipeline) newCall(req *Request) *call {
	c := &call{Pipeline: p, req: req, offers: req.Capability.offers}
	c.out.call, c.report.Request = c, req
	req.Prices = req.Capability.Prices
	return c
}

// guarded runs the steps and completes the outcome. A guest's panic stops this
// sale, not the process that other sites share.
func (c *call) guarded(steps func() *Problem) {
	defer func() {
		if cause := recover(); cause != nil {
			c.config.Logger.Error("call stopped by a panic", zap.Any("cause", cause), zap.Stack("stack"))
			c.out.Problem = NewProblem(Unavailable, "The gateway failed. Send the same request again.")
			if c.sale != nil && c.sale.tx != nil {
				c.out.Problem = c.sale.abandon(errors.New("panic"))
			}
		}
	}()
	c.out.Problem = steps()
	if c.sale != nil {
		c.sale.answer()
	}
	if c.out.Problem != nil && c.out.Problem.Status == http.StatusPaymentRequired {
		c.challenge()
	}
	c.preview()
}

// preview shows the call to Caddy's other handlers, in time for the answer's headers.
func (c *call) preview() {
	if caller := c.req.Caller; caller != nil {
		caller.Report = c.currentReport()
	}
}

func (c *call) currentReport() *Report {
	c.report.Problem, c.report.Replayed = c.out.Problem, c.out.Replayed
	c.report.Declined = c.out.Result != nil && c.out.Result.Declined
	return &c.report
}

func (c *call) run() *Problem {
	req, capability := c.req, c.req.Capability
	if _, plain := capability.Executor.(backendExecutor); c.waiting.Load() && (!plain || !capability.Free()) {
		return waitingForJournal()
	}
	var proof Proof
	var malformed *Problem
	if !capability.Free() {
		proof, malformed = c.decode()
		req.Proof = proof
	}
	for _, guards := range [][]Guard{c.guards, capability.Guards} {
		for _, guard := range guards {
			if problem := guard.Admit(req); problem != nil {
				return problem
			}
		}
	}

	free := capability.Free() || req.PaidBy != ""
	problem := c.validate(req)
	if problem == nil && !free {
		problem = c.price()
	}
	req.Caller.EndTurn()
	if problem != nil {
		if probe := req.Input.Absent && req.Rail == ""; free || !probe {
			return problem
		}
		return paymentRequired()
	}
	if free {
		return c.runFree()
	}
	switch {
	case malformed != nil:
		for _, pacer := range c.pacers {
			if judged, refusal := pacer.Pace(req); refusal != nil {
				return refusal
			} else if judged != nil {
				judged(malformed)
			}
		}
		return malformed
	case proof == nil:
		return paymentRequired()
	}

	defer c.inFlight.Add(-1)
	if c.inFlight.Add(1) > c.config.MaxInFlight {
		return NewProblem(Unavailable, "The gateway is at its limit of %d paid calls at once. Nothing was charged.", c.config.MaxInFlight)
	}
	c.sale = newSale(c, proof)
	return c.sale.run()
}

func paymentRequired() *Problem {
	return &Problem{Code: PaymentRequired, Status: http.StatusPaymentRequired, Detail: "This call needs payment."}
}

// decode finds the request's proof, which picks the rail for good. A standing
// prepaid token yields to a proof made for this call, and counts only where it can pay.
func (c *call) decode() (proof Proof, malformed *Problem) {
	for _, prepaid := range []bool{false, true} {
		for i := range c.rails {
			r := &c.rails[i]
			if r.Prepaid != prepaid || prepaid && !slices.ContainsFunc(c.offers, func(o railOffer) bool { return o.rail == r }) {
				continue
			}
			found, err := r.Decode(c.req)
			if found == nil && err == nil {
				continue
			}
			if c.req.Rail != "" {
				return nil, NewProblem(PaymentInvalid, "The request carries proofs for both %s and %s. Send one.", c.req.Rail, r.Name)
			}
			c.req.Rail, proof = r.Name, found
			if err != nil {
				return nil, invalidPayment(err)
			}
		}
		if proof != nil {
			break
		}
	}
	return proof, nil
}

func invalidPayment(cause error) *Problem {
	problem := NewProblem(PaymentInvalid, "The payment is invalid: %.300v.", cause)
	problem.Cause = cause
	return problem
}

// price asks the capability's Pricer, if it has one, and the rails for offers to match.
func (c *call) price() (problem *Problem) {
	capability, prices := c.req.Capability, c.req.Prices
	if capability.Pricer != nil {
		if prices, problem = capability.Pricer.Price(c.req); problem != nil {
			return problem
		}
	} else if len(prices) == len(capability.Prices) {
		return nil
	}
	for _, price := range prices {
		if err := price.Validate(); err != nil {
			return InvalidInput(FieldError{Message: "it has no price above zero"})
		}
	}
	offers, err := c.offer(capability, prices)
	if err != nil {
		return c.unavailable("preparing offers", err)
	}
	if offers == nil {
		return NewProblem(InputInvalid, "No payment method of this site can charge %v.", prices)
	}
	c.req.Prices, c.offers = prices, offers
	return nil
}

// challenge adds the offers to a 402. After a refused settlement only that rail
// is asked, since clients pay whatever challenge they see. A prepaid rail's offer
// stays: it only says where credit is sold.
func (c *call) challenge() {
	var lifetime time.Duration
	for _, o := range c.offers {
		lifetime = max(lifetime, o.terms.Lifetime)
	}
	challenge := Challenge{Ticket: newTicket(c.Now().Add(lifetime)), Problem: c.out.Problem, Extensions: c.req.Extensions}
	refused := c.out.Problem.Code == PaymentRefused
	for _, o := range c.offers {
		if !refused || o.rail.Prepaid || o.rail.Name == c.req.Rail {
			o.offer.Challenge(c.req, challenge, &c.out.Wire)
		}
	}
	if authorizer := c.req.Capability.Authorizer; authorizer != nil && !refused {
		authorizer.Challenge(c.req, &c.out.Wire)
	}
}

// runFree runs a call that nobody pays for now. Over HTTP it is a plain proxy
// request, with whatever headers and answer.
func (c *call) runFree() *Problem {
	req := c.req
	run := &Run{Request: req}
	proxied := req.Input.Verbatim != nil && req.Stream != nil
	if proxied && req.PaidBy == "" {
		run.Header = maps.Clone(c.Scrub(req.Caller.HTTP.Header))
	} else {
		run.Header, _ = c.forwarded(req)
	}
	if proxied && req.PaidBy != "" {
		for _, name := range resumingHeaders {
			if values, ok := req.Caller.HTTP.Header[name]; ok {
				run.Header[name] = values
			}
		}
	}
	maps.Copy(run.Header, req.Capability.BackendHeader)
	if req.PaidBy != "" {
		run.Header[payerHeader] = []string{req.PaidBy}
	}
	e := c.execute(req.Context(), run, proxied, nil)
	if e.problem == nil && !run.Effects.Empty() {
		if err := c.journal.Commit(context.WithoutCancel(req.Context()), journal.Change{Effects: run.Effects}); err != nil {
			return c.unavailable("recording a free call's effects", err)
		}
	}
	return e.problem
}

// unavailable logs a failure of ours, and tells the buyer nothing of its cause.
func (c *call) unavailable(step string, err error) *Problem {
	if c.req.Context().Err() == nil {
		c.config.Logger.Error(step, zap.String("capability", c.req.Capability.ID), zap.Error(err))
	}
	return NewProblem(Unavailable, "The gateway cannot take payments at the moment. Send the same request again shortly.")
}

func (c *call) finish(err error) {
	var record func()
	if c.sale != nil {
		record = c.sale.finish(err)
	}
	c.observe(c.currentReport())
	if record != nil {
		go record()
	}
}

func (p *Pipeline) observe(report *Report) {
	for _, observer := range p.observers {
		observer.Observe(report)
	}
}
