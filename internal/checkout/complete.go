package checkout

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Complete prices a session once more, charges the shared payment token and places the order.
// amend makes the request's last changes to the cart. The answer's session is Completed, still
// Completing, or Open with the reason among its Problems.
func (s *Service) Complete(call *Call, id, token string, amend func(*Cart)) (Answer, *pipeline.Problem) {
	var agreed *Quote // as it stood when the request came, whatever races follow
	return s.perform(call, func(o *operation) (Answer, error) {
		session, err := s.owned(call, id)
		switch {
		case err != nil:
			return Answer{}, err
		case session.State == Completing || session.State == Completed:
			return Answer{Session: session, Replayed: o.repeated()}, o.unlessOvertaken()
		case session.State != Open:
			return o.refuse(session)
		case slices.ContainsFunc(session.Notices, func(p Problem) bool { return p.Code == PriceChanged }):
			// Only an update accepts a new price, or a blind retry would pay it.
			return o.remember(session)
		case o.repeated() && session.Notices != nil:
			// Its completion has failed in the background, and another try would hide why.
			return o.remember(session)
		case agreed == nil:
			agreed = new(session.Quote)
		}

		if err := o.reprice(session, amend); err != nil {
			return Answer{}, err
		}
		if !session.Quote.sameTerms(agreed) {
			session.Notices = []Problem{{Code: PriceChanged, Message: "The order's terms have changed, and nothing was charged. Review the totals, and update the checkout to accept them."}}
		}
		if !session.Ready() {
			return o.commit(session)
		}
		return o.pay(session, token)
	})
}

// pay runs the purchase through the pipeline. The session becomes Completing in the commit that
// reserves the payment, so of any number of attempts only one gets as far as the card.
func (o *operation) pay(session *Session, token string) (Answer, error) {
	price, err := o.price(&session.Quote)
	if err != nil {
		return Answer{}, err
	}
	out := o.pipeline.Call(&pipeline.Request{
		Capability: o.purchase, Channel: o.Channel, Caller: o.Caller, URL: o.Caller.BaseURL, Subject: session.ID,
		Input:      pipeline.Input{Fields: map[string]any{"session": session.ID, "amount": price.Amount.String(), "currency": price.Currency}},
		Instrument: &pipeline.Instrument{Type: pipeline.InstrumentSharedToken, Token: token},
		EffectsFor: func(transactionID string) journal.Effects {
			completing := *session
			completing.State, completing.Transaction = Completing, transactionID
			return journal.Effects{Documents: append(o.record(nil), o.document(&completing), o.watch(transactionID))}
		},
	})
	out.Finish(nil) // what was bought is the order, whether or not the agent hears of it

	now, err := o.current(context.WithoutCancel(o.context()), session.ID)
	reserved := out.Transaction != nil
	switch {
	case err != nil:
		return Answer{}, err
	case reserved && (now.State == Completing || now.State == Completed):
		return Answer{Session: now}, nil
	case reserved && out.Transaction.Payment.Status == journal.Released: // Stripe was not reached
		return Answer{}, out.Problem
	case reserved: // declined, by the card or by the backend
		if o.recall() == nil {
			_, _ = o.remember(now) // without the record, a repeat meets the same decline
		}
		return Answer{Session: now}, nil
	case now.version != session.version || out.Problem.Code == pipeline.PaymentInFlight:
		return Answer{}, errRaced
	case out.Problem.Code == pipeline.PaymentInvalid || out.Problem.Code == pipeline.PaymentReplayed:
		session.Notices = []Problem{declined(out.Problem.Detail)}
		return o.remember(session)
	}
	return Answer{}, out.Problem
}

// purchase is the pipeline's view of a completion.
type purchase struct{ *Service }

// Price implements pipeline.Pricer. Only pay makes the input.
func (purchase) Price(req *pipeline.Request) ([]money.Price, *pipeline.Problem) {
	price, err := money.ParsePrice(pipeline.Text(req.Input.Fields["amount"]), pipeline.Text(req.Input.Fields["currency"]))
	if err != nil || req.Subject == "" {
		return nil, pipeline.NewProblem(pipeline.InputInvalid, "An order is paid by completing its checkout session.")
	}
	return []money.Price{price}, nil
}

// Execute implements pipeline.Executor. It answers 4xx, which refunds the payment, only when the
// backend guarantees that no order exists.
func (p purchase) Execute(ctx context.Context, run *pipeline.Run, w http.ResponseWriter) error {
	session, err := p.stored(ctx, run.Transaction.Subject)
	if err != nil {
		return fmt.Errorf("%w: reading the session: %w", pipeline.ErrNotSent, err)
	}
	if session.Transaction != run.Transaction.ID {
		return fmt.Errorf("%w: the session no longer waits for this payment", pipeline.ErrNotSent)
	}
	if session.State == Completing {
		answer, err := p.order(ctx, run, session)
		if err != nil {
			return err
		}
		if answer.ID == "" {
			session.reopen(answer.Problems...)
			run.Effects.Documents = []*journal.Document{p.document(session)}
			w.WriteHeader(http.StatusConflict)
			return nil
		}
		session.State, session.OrderID, session.OrderURL = Completed, string(answer.ID), answer.URL
		if !isWebURL(session.OrderURL) { // both protocols need a page, and the order exists
			session.OrderURL = session.BaseURL + pipeline.WellKnown + "/receipts/" + session.Transaction
		}
		run.Effects.Documents = []*journal.Document{p.document(session), p.newOrder(session)}
	}
	_, err = w.Write([]byte(strconv.Quote(session.OrderID)))
	return err
}

// completion is a payment that is watched until its session has an order or has let go of it.
type completion struct {
	Transaction string `json:"transaction"`
	Tries       int    `json:"tries,omitzero"`
}

// longestOrderPause is the longest wait between tries of an order whose outcome is unknown.
const longestOrderPause = time.Minute

func (s *Service) watch(transactionID string) *journal.Document {
	return &journal.Document{
		Scope: s.pipeline.Scope(), Kind: completionKind, ID: rand.Text(),
		DueAt: s.pipeline.Now().Add(time.Second), Data: Encode(completion{Transaction: transactionID}),
	}
}

// attend carries a completion on with no agent waiting. It needs no lease, since only one node
// can take over a transaction.
func (s *Service) attend(ctx context.Context, doc *journal.Document) error {
	var c completion
	if err := json.Unmarshal(doc.Data, &c); err != nil {
		return err
	}
	done, err := s.advance(ctx, c.Transaction)
	c.Tries++
	doc.Delete, doc.Data, doc.DueAt = done, Encode(c), s.pipeline.Now().Add(backoff(c.Tries, longestOrderPause))
	return errors.Join(err, s.pipeline.Journal().Save(ctx, doc))
}

// advance places the order that a payment is owed, and reports whether nothing is left to do.
func (s *Service) advance(ctx context.Context, transactionID string) (done bool, err error) {
	tx, err := s.pipeline.Journal().Transaction(ctx, transactionID)
	switch {
	case err != nil || tx.Open() || tx.Unresolved(): // for its call, or the reconciler
		return false, err
	case tx.Delivery.Status == journal.Delivered:
		return true, nil
	}
	session, err := s.current(ctx, tx.Subject)
	switch {
	case errors.Is(err, journal.ErrNotFound):
		return true, nil
	case err != nil:
		return false, err
	case session.Transaction != tx.ID || tx.Payment.Status == journal.Refunded:
		return true, nil
	case !tx.Owed(): // its token has just been presented again
		return false, nil
	}
	out, err := s.pipeline.Resume(tx)
	if err == nil {
		out.Finish(nil)
	}
	return false, err
}
