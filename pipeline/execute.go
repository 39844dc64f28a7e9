package pipeline

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"net/http"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// MaxHeldResult is the largest answer that is held whole until settlement.
const MaxHeldResult = 8 << 20

var (
	errTooLarge  = fmt.Errorf("the answer is over %d MiB, which only the HTTP channel can carry", MaxHeldResult>>20)
	errBuyerLeft = errors.New("the buyer left")
)

// execution is one run of an Executor. It is the writer that the Executor gets,
// and lets nothing through to the buyer until permitted.
type execution struct {
	*call
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	// proxied lets any answer through at once.
	proxied bool
	// permit runs before a result begins to flow.
	permit func(head *Result) *Problem

	head    Result
	size    int64
	flowing http.ResponseWriter
	unwatch func() bool
	digest  hash.Hash
	// reached says that a byte of the result has gone to the buyer.
	reached bool

	status  journal.ExecutionStatus
	problem *Problem
	// cause is why it failed, for the merchant alone.
	cause error
}

// execute runs the capability and classifies the answer. An answer that the
// buyer may have, once it is paid for, is left in the outcome.
func (c *call) execute(ctx context.Context, run *Run, proxied bool, permit func(*Result) *Problem) *execution {
	e := &execution{call: c, proxied: proxied, permit: permit, head: Result{Header: http.Header{}}}
	if run.Transaction != nil {
		e.digest = sha256.New()
	}
	e.ctx, e.cancel = context.WithCancelCause(ctx)
	defer e.cancel(nil)
	e.timer = time.AfterFunc(c.req.Capability.Timeout, func() { e.cancel(ErrTimeout) })

	start := time.Now()
	err := c.req.Capability.Executor.Execute(e.ctx, run, e)
	c.report.Execute = time.Since(start)
	e.timer.Stop()
	if e.unwatch != nil {
		e.unwatch()
	}

	if complete := err == nil && e.flowing != nil && e.declaredSize() == e.size; e.ctx.Err() != nil && !complete {
		err = context.Cause(e.ctx) // Caddy reports a cancelled request as an answer
	}
	e.classify(err)
	if e.cause != nil && !errors.Is(e.cause, errBuyerLeft) && ctx.Err() == nil {
		c.config.Logger.Warn("backend failed", zap.String("capability", c.req.Capability.ID), zap.Error(e.cause))
	}
	return e
}

func (e *execution) classify(err error) {
	status, declared := e.head.Status, e.declaredSize()
	fail := func(as journal.ExecutionStatus, cause error) {
		e.status, e.cause = as, cause
		e.problem = NewProblem(BackendFailed, "The backend failed.")
	}
	switch {
	case e.problem != nil: // the permit was refused, and the run cut short
		e.status = journal.Interrupted
	case errors.Is(err, errBuyerLeft):
		e.status, e.cause = journal.Succeeded, err
		e.problem = NewProblem(BackendFailed, "The connection closed.")
	case errors.Is(err, ErrTimeout):
		fail(journal.Interrupted, err)
		e.problem = NewProblem(BackendTimeout, "The backend did not answer in time.")
	case errors.Is(err, errTooLarge):
		fail(journal.Interrupted, err)
		e.problem.Detail = fmt.Sprintf("The result cannot be sent: %v.", err)
	case errors.Is(err, ErrNotSent):
		fail(journal.Failed, err)
	case err != nil:
		fail(journal.Interrupted, err)
	case status == 0:
		fail(journal.Failed, errors.New("no handler after agent_commerce answered"))
	case declared >= 0 && declared != e.size && !e.proxied && e.wanted():
		fail(journal.Interrupted, fmt.Errorf("the answer has %d of %d bytes", e.size, declared))
	case !e.wanted():
		fail(journal.Failed, fmt.Errorf("the backend answered %d", status))
	default:
		e.status = journal.Succeeded
		if e.head.Declined {
			e.status = journal.Declined
		}
		if e.flowing == nil {
			e.present()
		}
	}
}

// declaredSize is the length that the answer's body should have, or -1.
func (e *execution) declaredSize() int64 {
	values := e.head.Header["Content-Length"]
	if len(values) == 0 || e.req.backend.Method == http.MethodHead || e.head.Status == http.StatusNotModified {
		return -1
	}
	size, err := strconv.ParseInt(values[0], 10, 64)
	if err != nil {
		return -1
	}
	return size
}

// wanted reports whether the answer is one that the buyer gets to see.
func (e *execution) wanted() bool {
	return e.proxied || !e.head.Declined || e.head.Status/100 == 4
}

func (e *execution) present() {
	if !e.req.Capability.Free() {
		e.sellable(e.head.Header)
	}
	e.out.Result = &e.head
}

func (e *execution) Header() http.Header { return e.head.Header }

func (e *execution) WriteHeader(status int) {
	if e.head.Status != 0 || status < http.StatusOK {
		return
	}
	e.head.Status, e.head.Declined = status, !e.req.Capability.charges(status)
	if e.proxied && e.ctx.Err() == nil {
		e.flow()
	}
}

func (e *execution) Write(data []byte) (int, error) {
	e.WriteHeader(http.StatusOK)
	if e.ctx.Err() != nil {
		return 0, context.Cause(e.ctx)
	}
	if len(data) == 0 || !e.wanted() {
		return len(data), nil
	}
	e.size += int64(len(data))
	if e.digest != nil {
		e.digest.Write(data)
	}
	if e.flowing == nil {
		declared := e.declaredSize()
		large := max(e.size, declared) > MaxHeldResult
		switch mayFlow := e.req.Stream != nil && !e.head.Declined; {
		case mayFlow && (large || IsStream(e.head.Header.Get("Content-Type"))):
			e.flow()
		case large:
			e.cancel(errTooLarge)
		default:
			if room := int64(cap(e.head.Body)); room < e.size { // append's own small steps would leave five times the size behind
				e.head.Body = append(make([]byte, 0, max(declared, e.size, min(2*room, MaxHeldResult))), e.head.Body...)
			}
			e.head.Body = append(e.head.Body, data...)
			return len(data), nil
		}
	}
	e.send(data)
	if e.ctx.Err() != nil && e.size != e.declaredSize() {
		return 0, context.Cause(e.ctx)
	}
	return len(data), nil
}

// MediaType returns a content type in lower case, without its parameters.
func MediaType(contentType string) string {
	name, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(name))
}

// IsStream reports whether a content type is a stream of events or records.
func IsStream(contentType string) bool {
	switch MediaType(contentType) {
	case "text/event-stream", "application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonlines", "application/json-seq":
		return true
	}
	return false
}

// flow gets the permit, then sends the answer's head and what was held.
func (e *execution) flow() {
	if !e.timer.Stop() {
		e.cancel(ErrTimeout)
		return
	}
	if e.permit != nil {
		if e.problem = e.permit(&e.head); e.problem != nil {
			e.cancel(e.problem)
			return
		}
		buyer := e.req.Context()
		if buyer.Err() != nil {
			e.cancel(errBuyerLeft)
			return
		}
		e.unwatch = context.AfterFunc(buyer, func() { e.cancel(errBuyerLeft) })
	}
	held := e.head.Body
	e.head.Body = nil
	e.present()
	e.out.Streamed = true
	e.flowing = e.req.Stream(&e.out)
	e.send(held)
}

// send passes data on. The idle timer stands still meanwhile, since a slow
// buyer is no fault of the backend's.
func (e *execution) send(data []byte) {
	if e.flowing == nil {
		return
	}
	e.timer.Stop()
	if len(data) > 0 {
		// Counted before the write, or a buyer could take most of a large first write and leave.
		e.reached = true
		if _, err := e.flowing.Write(data); err != nil {
			e.size = -2 // never complete
			e.cancel(errBuyerLeft)
		}
	}
	e.timer.Reset(e.req.Capability.IdleTimeout)
}

// Flush does nothing while the answer is held. Like send, it may wait for the buyer.
func (e *execution) Flush() {
	if e.flowing == nil {
		return
	}
	if e.timer.Stop() {
		defer e.timer.Reset(e.req.Capability.IdleTimeout)
	}
	_ = http.NewResponseController(e.flowing).Flush() // a broken connection fails the next write
}
