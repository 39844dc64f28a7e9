package pipeline

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// A stream can outlast both its payment's authorization and this process. So while a deferred one flows, a fixed
// price is settled beside it, and a metered one has its cost so far written down. So has one on credit.

const (
	// streamTick is how long a stream flows before that begins, and how much usage a crash can leave uncharged.
	streamTick = time.Second
	// resendPause is the wait before a settlement with no outcome is sent again.
	resendPause = 5 * time.Second
)

var errPaymentFailed = errors.New("the stream's payment was refused, or could not be recorded")

// attendStream works on a deferred stream's payment until stop is called, and has the sale's
// record to itself until then. It cuts the stream if it can no longer be paid for.
func (s *sale) attendStream(p purchase, run *Run, cut context.CancelCauseFunc) (stop func()) {
	s.report.Transaction = snapshot(p.tx) // Caddy's other handlers may read it
	ended := make(chan struct{})
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for wait := streamTick; p.tx.Collecting(); {
			select {
			case <-ended:
				return
			case <-run.firstCost: // a crash would otherwise release a short stream's payment, and list nothing
			case <-time.After(wait):
			}
			if p.way.PartialCapture {
				p.recordProgress(run)
			} else {
				select {
				case <-ended: // the stream's end does not wait for the provider
					return
				case <-s.collector.askAside():
				}
				_ = s.settleBesideStream(p) // a failure abandons the record
				wait = resendPause
			}
			if p.record.abandoned || p.tx.Lost() {
				cut(errPaymentFailed)
				return
			}
		}
	}()
	return func() {
		close(ended)
		<-stopped
		if !p.record.abandoned {
			s.report.Transaction = p.tx
		}
	}
}

// attendDebit writes down what a stream on credit has cost, until stop is called.
func (s *sale) attendDebit(p purchase, run *Run) (stop func()) {
	cost := s.site.journal.RunningCost(p.tx)
	flowing, end := context.WithCancel(s.ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for pause(flowing, streamTick) {
			if err := cost.Write(s.ctx, p.costSoFar(run)); err != nil { // the debit covers the stream, so it goes on
				s.site.Logger().Debug("recording a stream's cost", zap.String("request_id", p.tx.RequestID), zap.Error(err))
			}
		}
	}()
	return func() {
		end()
		<-stopped
		p.record.pending.Add(cost.Removal())
	}
}

// costSoFar is what to capture for a run that ends now.
func (p purchase) costSoFar(run *Run) money.Amount {
	return p.way.capturable(money.Amount(run.progress.Load()), p.tx.Payment.Authorized)
}

func (p purchase) recordProgress(run *Run) {
	if cost := p.costSoFar(run); cost != p.tx.Payment.Price.Amount {
		p.tx.BeginCapture(cost)
		_ = p.record.commit() // a failure abandons the record
	}
}

func (s *sale) settleBesideStream(p purchase) *Problem {
	s.collector.apply(s.collector.ask())
	s.report.Charged = p.tx.Payment.Status == journal.Settled
	s.report.Lost = p.tx.Lost()
	return p.record.commit()
}

// captureStream records what a deferred stream has cost in the end.
func (s *sale) captureStream(p purchase, amount money.Amount) *Problem {
	p.tx.BeginCapture(amount)
	if problem := p.record.commit(); problem != nil {
		return problem
	}
	if s.settlesBeforeItsEnd() {
		return s.settleBesideStream(p)
	}
	return nil
}
