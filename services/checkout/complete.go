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

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Complete prices a session once more, charges the shared payment token and places the order.
// The token may be empty if the total is zero. amend makes the request's last changes to the cart.
// The answer's session is Completed, still Completing, or Open with the reason among its Problems.
func (s *Service) Complete(call *Call, id, token string, amend func(*Cart)) (Answer, *pipeline.Problem) {
	var agreed *Quote // as it stood when the request came, whatever races follow
	return s.perform(call, func(o *operation) (Answer, error) {
		session, err := s.owned(call, id)
		if err == nil && session.State == Completing && session.Free == nil {
			if session, err = s.chargeAgain(call.context(), session, token); err == nil && !session.ordering() {
				return o.outcome(session), nil
			}
		}
		switch {
		case err != nil:
			return Answer{}, err
		case session.ordering():
			return Answer{Session: session, Replayed: o.repeated()}, o.unlessOvertaken()
		case session.State != Open:
			return o.refuse(session)
		case session.CheckToken(token) != nil:
			return Answer{}, session.CheckToken(token)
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
		switch {
		case !session.Ready():
			return o.commit(session)
		case session.Quote.Total == 0:
			return o.give(session)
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
	req := &pipeline.Request{
		Capability: o.purchase, Channel: o.Channel, Caller: o.Caller, URL: o.Caller.BaseURL, Subject: session.ID,
		Input:      pipeline.JSONInput(Encode(purchaseInput{Session: session.ID, Price: price})),
		Instrument: &pipeline.Instrument{Type: pipeline.InstrumentSharedToken, Token: token},
		AttemptKey: session.attemptKey(),
	}
	req.OnHold(func(tx *journal.Transaction) (journal.Effects, *pipeline.Problem) {
		completing := *session
		completing.State = Completing
		completing.Transaction = tx.ID
		completing.Attempts++
		return journal.Effects{Documents: append(o.record(nil), o.document(&completing), o.watch(tx.ID))}, nil
	})
	out := o.pipeline.Call(req)
	out.Finish(nil) // what was bought is the order, whether or not the agent hears of it

	now, err := o.current(context.WithoutCancel(o.context()), session.ID)
	reserved := out.Transaction != nil
	switch {
	case err != nil:
		return Answer{}, err
	case reserved && !now.ordering() && out.Transaction.Payment.Status == journal.Released: // Stripe was not reached
		return Answer{}, out.Problem
	case reserved:
		return o.outcome(now), nil
	case now.version != session.version || out.Problem.Code == pipeline.PaymentInFlight:
		return Answer{}, errRaced
	case out.Problem.Code == pipeline.PaymentInvalid || out.Problem.Code == pipeline.PaymentReplayed:
		session.Notices = []Problem{declined(out.Problem.Detail)}
		return o.remember(session)
	}
	return Answer{}, out.Problem
}

// outcome answers a completion that got as far as the card or the backend. A decline by either is remembered.
func (o *operation) outcome(session *Session) Answer {
	if !session.ordering() && o.recall() == nil {
		_, _ = o.remember(session) // without the record, a repeat meets the same decline
	}
	return Answer{Session: session}
}

// chargeAgain has a charge whose outcome is unknown sent once more, now that its buyer has brought the
// token back. Nobody else can, since no token is stored, and reading alone takes an hour to show that
// a charge never arrived. It returns the session as it then stands.
func (s *Service) chargeAgain(ctx context.Context, session *Session, token string) (*Session, error) {
	tx, err := s.pipeline.Journal().Transaction(ctx, session.Transaction)
	if err != nil {
		return nil, err
	}
	ctx = context.WithoutCancel(ctx)
	verdict, err := s.pipeline.SettleAgain(ctx, tx, pipeline.Instrument{Type: pipeline.InstrumentSharedToken, Token: token})
	if verdict == pipeline.Unknown {
		return session, nil
	}
	if err == nil {
		_, err = s.advance(ctx, tx.ID)
	}
	if err != nil && !errors.Is(err, journal.ErrStale) { // stale: the reconciler or the queue has it, and finds the same
		return nil, err
	}
	return s.current(ctx, session.ID)
}

// purchase is the pipeline's view of a completion.
type purchase struct{ *Service }

// purchaseInput is what a completion buys.
type purchaseInput struct {
	Session string `json:"session"`
	money.Price
}

// Price implements pipeline.Pricer. Only pay makes the input.
func (purchase) Price(req *pipeline.Request) ([]money.Price, *pipeline.Problem) {
	price, err := money.ParsePrice(pipeline.Text(req.Input.Fields["amount"]), pipeline.Text(req.Input.Fields["currency"]))
	if err != nil || req.Subject == "" {
		return nil, pipeline.NewProblem(pipeline.InputInvalid, "An order is paid by completing its checkout session.")
	}
	return []money.Price{price}, nil
}

// Execute implements pipeline.Executor. It declines, and has the payment refunded, only when the
// backend guarantees that no order exists.
func (p purchase) Execute(ctx context.Context, run *pipeline.Run, w http.ResponseWriter) error {
	tx := run.Transaction
	session, err := p.stored(ctx, tx.Subject)
	if err != nil {
		return fmt.Errorf("%w: reading the session: %w", pipeline.ErrNotSent, err)
	}
	if session.Transaction != tx.ID {
		return fmt.Errorf("%w: the session no longer waits for this payment", pipeline.ErrNotSent)
	}
	if session.State == Completing {
		header := http.Header{"Idempotency-Key": {tx.Execution.Key}, "Agent-Request-Id": {tx.RequestID}}
		answer, err := p.order(ctx, run.Request.Caller, session, &payment{tx.Payment.Rail, tx.Payment.Reference}, header)
		if err != nil {
			return err
		}
		run.Effects.Documents = p.conclude(session, answer)
		run.Effects.Documents = append(run.Effects.Documents, p.document(session))
	}
	if session.State == Open {
		run.Refund = true
		w.WriteHeader(http.StatusConflict)
		return nil
	}
	tx.Order = session.OrderID
	_, err = w.Write([]byte(strconv.Quote(session.OrderID)))
	return err
}

// conclude applies the backend's answer to a completing session, and returns the writes that keep its order, if it has one.
func (s *Service) conclude(session *Session, answer *orderAnswer) []*journal.Document {
	if answer.ID == "" {
		session.reopen(answer.Problems...)
		return nil
	}
	session.State, session.OrderID, session.OrderURL = Completed, string(answer.ID), answer.URL
	switch { // both protocols need a page, and the order exists
	case isWebURL(answer.URL):
	case session.Transaction != "":
		session.OrderURL = session.BaseURL + pipeline.WellKnown + "/receipts/" + session.Transaction
	default:
		session.OrderURL = session.BaseURL
	}
	return s.newOrder(session)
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
	doc.Delete, doc.Data, doc.DueAt = done, Encode(c), s.pipeline.Now().Add(outbound.Backoff(c.Tries, longestOrderPause))
	return errors.Join(err, s.pipeline.Journal().Save(ctx, doc))
}

// advance places the order that a payment is owed, and reports whether nothing is left to do.
func (s *Service) advance(ctx context.Context, transactionID string) (done bool, err error) {
	tx, err := s.pipeline.Journal().Transaction(ctx, transactionID)
	switch {
	case err != nil || tx.Open() || tx.Unresolved(): // for its call, or the reconciler
		return false, err
	case tx.Delivery.Written():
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
