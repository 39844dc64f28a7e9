package pipeline

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"net"
	"net/http"
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/memory"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// MaxHeldResult is the largest answer that is held whole until settlement.
const MaxHeldResult = 8 << 20

// maxWithheld is the largest metered answer that is held, because it cannot be settled before its end.
// It is not quoted, so it takes the memory that the largest of those does.
const maxWithheld = MaxHeldResult * quotedCopies

var (
	errTooLargeToWithhold = fmt.Errorf("the answer is over %d MiB, which is too much to hold until a wallet has paid for its usage", maxWithheld>>20)
	errTooLarge           = fmt.Errorf("the answer is over %d MiB, which only the HTTP channel can carry", MaxHeldResult>>20)
	errBuyerLeft          = errors.New("the buyer left")
)

// answerRules say when an Executor's answer may go to the buyer as it comes.
type answerRules struct {
	// proxied lets any answer through at once. Otherwise only a successful
	// one flows, and only if it is a stream or is too large to hold.
	proxied bool
	// withholds keeps a stream or a large answer from flowing.
	withholds bool
	// beforeStream, if set, must agree first. It returns the outcome whose headers go with the answer.
	beforeStream func(head *Result) (*Outcome, *Problem)
	// captureNow, if set, serves Run.CaptureNow.
	captureNow func() *Problem
}

// runExecutor runs the request's capability, and classifies its answer.
func (p *Pipeline) runExecutor(ctx context.Context, run *Run, report *Report, rules answerRules) work {
	req := run.Request
	a := &answer{site: p, req: req, report: report, rules: rules, head: Result{Header: http.Header{}}}
	if run.Transaction != nil {
		a.digest = sha256.New()
	}
	if rules.captureNow != nil {
		run.captureNow = a.captureNow
	}
	running, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	a.ctx, a.cancel = running, cancel
	// A stopped timer lingers with whatever its function holds, so this one does not hold the answer.
	a.timer = time.AfterFunc(req.Capability.Timeout, func() { cancel(ErrTimeout) })
	a.deadline = time.Now().Add(req.Capability.Timeout)

	start := time.Now()
	err := req.Capability.Executor.Execute(a.ctx, run, a)
	report.Execute = time.Since(start)
	a.timer.Stop()
	if a.stopWatching != nil {
		a.stopWatching()
	}

	if a.ctx.Err() != nil && (err != nil || !a.sentWhole()) {
		err = context.Cause(a.ctx) // Caddy reports a cancelled request as an answer
	}
	markTrailers(a.head.Header, a.announced)
	done := a.classify(err)
	if done.cause != nil && !errors.Is(done.cause, errBuyerLeft) && ctx.Err() == nil {
		p.Logger().Warn("backend failed", zap.String("capability", req.Capability.ID), zap.Error(done.cause))
	}
	return done
}

// answer is the writer that an Executor gets. It holds what is written, until the rules let it flow.
type answer struct {
	site   *Pipeline
	req    *Request
	report *Report
	rules  answerRules

	ctx    context.Context
	cancel context.CancelCauseFunc
	// timer cancels ctx at the deadline and, once the answer flows, after each idle time-out.
	timer    *time.Timer
	deadline time.Time

	head   Result
	held   *memory.Buffer
	size   int64
	digest hash.Hash
	// announced are the trailers that the head has promised.
	announced map[string]int

	// refusal is why the payment could not be captured during the run.
	refusal *Problem
	// buyer is set once the answer flows.
	buyer        http.ResponseWriter
	stopWatching func() bool
	// reached says that a byte has gone to the buyer, and broken that a write to them has failed.
	reached, broken bool
}

func (a *answer) classify(err error) work {
	done := work{backendStatus: a.head.Status, streamed: a.buyer != nil, reached: a.reached}
	if done.streamed {
		done.result = &a.head
		done.finite = a.finite()
	}
	failed := func(status journal.ExecutionStatus, cause error, problem *Problem) work {
		done.status, done.cause, done.problem = status, cause, problem
		return done
	}

	declared := a.declaredSize()
	switch {
	case a.refusal != nil:
		return failed(journal.Interrupted, nil, a.refusal)
	case errors.Is(err, errBuyerLeft):
		return failed(journal.Succeeded, err, NewProblem(BackendFailed, "The connection closed."))
	case errors.Is(err, ErrTimeout):
		return failed(journal.Interrupted, err, NewProblem(BackendTimeout, "The backend did not answer in time."))
	case errors.Is(err, errExpiring) && done.streamed:
		return failed(journal.Succeeded, err, NewProblem(BackendTimeout, "The stream was ended: %v.", err))
	case errors.Is(err, errExpiring):
		return failed(journal.Interrupted, err, NewProblem(BackendTimeout, "The backend had not finished when %v.", err))
	case errors.Is(err, errTooLarge), errors.Is(err, errTooLargeToWithhold):
		problem := NewProblem(BackendFailed, "The result cannot be sent: %v.", err)
		problem.Lasting = true
		return failed(journal.Interrupted, err, problem)
	case errors.Is(err, memory.ErrNoRoom):
		return failed(journal.Interrupted, err, noRoom())
	case errors.Is(err, ErrNotSent):
		return failed(journal.Failed, err, backendFailed())
	case err != nil:
		return failed(journal.Interrupted, err, backendFailed())
	case a.head.Status == 0:
		return failed(journal.Failed, errors.New("no handler after agent_commerce answered"), backendFailed())
	case !a.shown():
		return failed(journal.Failed, fmt.Errorf("the backend answered %d", a.head.Status), backendFailed())
	case declared >= 0 && declared != a.size && !a.rules.proxied:
		return failed(journal.Interrupted, fmt.Errorf("the answer has %d of %d bytes", a.size, declared), backendFailed())
	case lacksGRPCStatus(&a.head) && !a.rules.proxied:
		return failed(journal.Interrupted, errNoGRPCStatus, backendFailed())
	}

	a.end()
	done.result = &a.head
	done.status = journal.Succeeded
	if a.head.Declined {
		done.status = journal.Declined
	}
	if a.digest != nil {
		done.digest = a.digest.Sum(nil)
	}
	return done
}

// end makes the result of an answer that has come whole. Its body and its trailers may yet show it to have failed.
func (a *answer) end() {
	flowed := a.buyer != nil
	// A failed gRPC call is not charged, so the messages that came before its status are withheld.
	if !flowed && !failedGRPC(&a.head) {
		a.head.Body = a.heldBytes()
	}
	a.head.Declined = a.head.Declined || a.req.Capability.declines(&a.head)
	a.site.sanitize(a.req.Capability, a.head.Header)
	if flowed {
		copyTrailers(a.buyer.Header(), a.head.Header)
	}
}

func backendFailed() *Problem { return NewProblem(BackendFailed, "The backend failed.") }

// declaredSize is the length that the answer's body should have, or -1.
func (a *answer) declaredSize() int64 {
	values := a.head.Header["Content-Length"]
	if len(values) == 0 || a.req.backend.Method == http.MethodHead || a.head.Status == http.StatusNotModified {
		return -1
	}
	size, err := strconv.ParseInt(values[0], 10, 64)
	if err != nil {
		return -1
	}
	return size
}

// finite reports whether the answer has an end, as a download has and a feed of events has not.
func (a *answer) finite() bool {
	return a.declaredSize() >= 0 || !IsStream(a.head.Header.Get("Content-Type"))
}

// sentWhole reports whether every byte that the backend declared has been written to the buyer.
func (a *answer) sentWhole() bool {
	return a.buyer != nil && !a.broken && a.size == a.declaredSize()
}

// shown reports whether the answer is one that the buyer gets to see.
func (a *answer) shown() bool {
	return a.rules.proxied || a.req.Capability.charges(a.head.Status) || a.head.Status/100 == 4
}

func (a *answer) Header() http.Header { return a.head.Header }

func (a *answer) WriteHeader(status int) {
	upgrades := status == http.StatusSwitchingProtocols && a.rules.proxied
	if a.head.Status != 0 || status < http.StatusOK && !upgrades {
		return
	}
	a.head.Status = status
	a.head.Declined = !upgrades && a.req.Capability.declines(&a.head)
	a.announced = announcedTrailers(a.head.Header)
	if a.rules.proxied && a.ctx.Err() == nil {
		a.flow()
	}
}

func (a *answer) Write(data []byte) (int, error) {
	a.WriteHeader(http.StatusOK)
	if a.ctx.Err() != nil {
		return 0, context.Cause(a.ctx)
	}
	if len(data) == 0 || !a.shown() {
		return len(data), nil
	}
	a.size += int64(len(data))
	if a.digest != nil {
		a.digest.Write(data)
	}
	if a.buyer == nil {
		a.holdOrFlow(data)
	}
	if a.buyer != nil {
		a.send(data)
	}
	if a.ctx.Err() != nil && !a.sentWhole() {
		return 0, context.Cause(a.ctx)
	}
	return len(data), nil
}

// holdOrFlow keeps the data, unless the answer must begin to flow.
func (a *answer) holdOrFlow(data []byte) {
	large := max(a.size, a.declaredSize()) > MaxHeldResult
	mayFlow := a.req.Stream != nil && !a.head.Declined
	switch {
	case mayFlow && a.rules.withholds:
		a.withhold(data)
	case mayFlow && (large || IsStream(a.head.Header.Get("Content-Type"))):
		a.flow()
	case large:
		a.cancel(errTooLarge)
	default:
		if err := a.hold(data); err != nil {
			a.cancel(err)
		}
	}
}

// withhold keeps the data of an answer that could have flowed. A stream still has an idle time-out for each pause.
func (a *answer) withhold(data []byte) {
	if max(a.size, a.declaredSize()) > maxWithheld {
		a.cancel(errTooLargeToWithhold)
		return
	}
	if err := a.hold(data); err != nil {
		a.cancel(err)
		return
	}
	if !a.finite() && a.timer.Stop() {
		a.deadline = time.Now().Add(a.req.Capability.IdleTimeout)
		a.timer.Reset(a.req.Capability.IdleTimeout)
	}
}

// hold keeps the data in memory, and may have to wait for room.
func (a *answer) hold(data []byte) error {
	if a.held == nil {
		a.held = a.site.resultBuffer(a.req)
		if a.rules.withholds && a.req.Stream != nil {
			a.held.Limit = maxWithheld
			a.held.Copies = 1
		}
	}
	declared := a.declaredSize()
	if max(a.size, declared) <= memory.Negligible/2 { // so the buffer will take no room
		return a.held.Append(a.ctx, data, declared)
	}
	return a.offTheClock(func() error { return a.held.Append(a.ctx, data, declared) })
}

func (a *answer) captureNow() error {
	return a.offTheClock(func() error {
		if a.refusal == nil {
			a.refusal = a.rules.captureNow()
		}
		if a.refusal == nil {
			return nil
		}
		a.cancel(a.refusal)
		return a.refusal
	})
}

// offTheClock runs a step of the gateway's own, during which the backend's time stands still.
func (a *answer) offTheClock(step func() error) error {
	if !a.timer.Stop() {
		return ErrTimeout
	}
	start := time.Now()
	err := step()
	a.deadline = a.deadline.Add(time.Since(start))
	a.timer.Reset(time.Until(a.deadline))
	return err
}

func (a *answer) heldBytes() []byte {
	if a.held == nil {
		return nil
	}
	a.held.Trim()
	return a.held.Bytes()
}

// flow sends the answer's head and what was held, once the rules allow it.
func (a *answer) flow() {
	if !a.timer.Stop() {
		a.cancel(ErrTimeout)
		return
	}
	out := &Outcome{Result: &a.head}
	if a.rules.beforeStream != nil {
		out, a.refusal = a.rules.beforeStream(&a.head)
		if a.refusal != nil {
			a.cancel(a.refusal)
			return
		}
		// A paid run does not depend on the buyer's connection, until now.
		buyer := a.req.Context()
		if buyer.Err() != nil {
			a.cancel(errBuyerLeft)
			return
		}
		a.stopWatching = context.AfterFunc(buyer, func() { a.cancel(errBuyerLeft) })
		if a.finite() {
			a.req.watchDelivery(out.Transaction)
		}
	}
	a.site.sanitize(a.req.Capability, a.head.Header)
	out.Streamed = true
	a.report.show(out)
	a.req.streaming = true
	a.buyer = a.req.Stream(out)

	held := a.heldBytes()
	a.req.Caller.watchDownload(len(held))
	a.send(held)
	a.req.Caller.endDownload()
	if a.held != nil {
		a.held.Release()
	}
}

// send passes data on. The idle timer stands still meanwhile, since a slow buyer is no fault of the backend's.
func (a *answer) send(data []byte) {
	a.timer.Stop()
	if len(data) > 0 {
		// This is set before the write, or a buyer could take most of a large first write and leave.
		a.reached = true
		if _, err := a.buyer.Write(data); err != nil {
			a.broken = true
			a.cancel(errBuyerLeft)
		}
	}
	a.timer.Reset(a.req.Capability.IdleTimeout)
}

// Flush does nothing while the answer is held. Like send, it may wait for the buyer.
func (a *answer) Flush() {
	if a.buyer == nil {
		return
	}
	if a.timer.Stop() {
		defer a.timer.Reset(a.req.Capability.IdleTimeout)
	}
	_ = http.NewResponseController(a.buyer).Flush() // a broken connection fails the next write
}

// Hijack hands over the connection of a free call that has switched protocols. No time-out applies from then on.
func (a *answer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if a.buyer == nil || a.head.Status != http.StatusSwitchingProtocols {
		return nil, nil, http.ErrNotSupported
	}
	a.timer.Stop()
	return http.NewResponseController(a.buyer).Hijack()
}
