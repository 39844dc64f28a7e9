package pipeline

import (
	"context"
	"iter"
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// Checker is a guest that contributes to the doctor command.
type Checker interface {
	// Check probes whatever the guest depends on, with no side effect.
	Check(ctx context.Context) []Check
}

// Check is one line of the doctor's report.
type Check struct {
	Name   string `json:"name"`
	Result Health `json:"result"`
	Detail string `json:"detail"`
	// Remedy says what to do about a warning or a failure.
	Remedy string `json:"remedy,omitempty"`
}

// Health is a check's result.
type Health string

// The results of a check.
const (
	Pass Health = "pass"
	Warn Health = "warn"
	Fail Health = "fail"
)

// Checked returns a check that passes with the detail if err is nil, and otherwise fails with
// err and the remedy.
func Checked(name, detail string, err error, remedy string) Check {
	if err != nil {
		return Check{Name: name, Result: Fail, Detail: err.Error(), Remedy: remedy}
	}
	return Check{Name: name, Result: Pass, Detail: detail}
}

// TestPayer is an Offer that can pay itself with test money, for "doctor --buy". It is never asked on a live site.
type TestPayer interface {
	// TestPayments makes and verifies a payment for each way in which the offer can be paid.
	TestPayments(ctx context.Context, req *Request) iter.Seq[TestPayment]
}

// TestPayment is a payment that a TestPayer has made and verified, or has failed to.
type TestPayment struct {
	// Name tells it from the offer's others, such as by its network.
	Name    string
	Payment journal.Payment
	// Settle is as Proof.Settle.
	Settle func(context.Context, *journal.Transaction) Settlement
	// Err is why there is nothing to settle. Remedy is shown with it, unless it is ErrUnavailable.
	Err    error
	Remedy string
}

// ProbeHeader marks the doctor's requests. The gateway answers one that it
// would have sent to the backend unpaid with ProbeStopped instead, so that a
// server that has lost a price is found out without running anything.
const (
	ProbeHeader  = "Agent-Probe"
	ProbeStopped = http.StatusPreconditionFailed
)

// Prober is an Adapter whose channel the doctor can try from outside.
type Prober interface {
	Probe() Probe
}

// Probe is a request with no side effect, and how a working channel answers it.
type Probe struct {
	Method, Path string
	Header       http.Header
	Body         string

	Status int
	// Contains is text that the answer's body must hold.
	Contains string
}
