package checkout

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/wire"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// CallbackPath is where the backend reports what becomes of its orders.
const CallbackPath = pipeline.WellKnown + "/order-events"

const (
	// orderRetention is how long an order is kept after its last event.
	orderRetention = 180 * 24 * time.Hour
	maxEvents      = 200
	// maxNamesakes bounds the orders that share an id, as they do after a test shop is reset.
	maxNamesakes = 100
)

// Order is a placed order. It outlives its session, so it holds nothing about the buyer.
type Order struct {
	ID        string    `json:"id"`
	URL       string    `json:"url"`
	SessionID string    `json:"session_id"`
	Client    Client    `json:"client"`
	BaseURL   string    `json:"base_url"`
	PlacedAt  time.Time `json:"placed_at"`
	Quote     Quote     `json:"quote"`
	Events    []Event   `json:"events,omitempty"`
	// Transaction is the order's payment. It is empty for a free order.
	Transaction string `json:"transaction,omitzero"`

	// Announced counts the webhooks that are done with: the order's creation, then one for each
	// event. Tries counts the failures of the next.
	Announced int `json:"announced,omitzero"`
	Tries     int `json:"tries,omitzero"`
}

// Event is something that the backend says has happened to an order.
type Event struct {
	ID         string    `json:"event_id"`
	Type       EventType `json:"type"`
	OccurredAt time.Time `json:"occurred_at"`
	Tracking   Tracking  `json:"tracking,omitzero"`
	// Amount is what was refunded, in minor units.
	Amount int64 `json:"amount,omitzero"`
}

// Tracking identifies a shipment.
type Tracking struct {
	Carrier string `json:"carrier,omitzero"`
	Number  string `json:"number,omitzero"`
	URL     string `json:"url,omitzero"`
}

// EventType is a kind of Event.
type EventType string

// The kinds of event.
const (
	OrderShipped   EventType = "shipped"
	OrderDelivered EventType = "delivered"
	OrderCanceled  EventType = "canceled"
	OrderRefunded  EventType = "refunded"
)

// Fulfils reports whether the event is about getting the goods to the buyer.
func (e Event) Fulfils() bool { return e.Type == OrderShipped || e.Type == OrderDelivered }

// Refunded is the sum of the order's refunds.
func (o *Order) Refunded() (sum int64) {
	for _, e := range o.Events {
		if e.Type == OrderRefunded {
			sum += e.Amount
		}
	}
	return sum
}

// Has reports whether an event of the type has happened.
func (o *Order) Has(kind EventType) bool {
	return slices.ContainsFunc(o.Events, func(e Event) bool { return e.Type == kind })
}

// Progress returns how much of a line is still ordered and how much is fulfilled, and the
// status that both protocols derive from that.
func (o *Order) Progress(line Line) (current, fulfilled int64, status string) {
	switch {
	case o.Has(OrderCanceled):
		return 0, 0, "removed"
	case slices.ContainsFunc(o.Events, Event.Fulfils):
		return line.Quantity, line.Quantity, "fulfilled"
	}
	return line.Quantity, 0, "processing"
}

// Share is a quantity of an order's line, as both protocols write it.
type Share struct {
	ID       string `json:"id"`
	Quantity int64  `json:"quantity"`
}

// Everything returns the whole of each line.
func (o *Order) Everything() []Share {
	shares := make([]Share, len(o.Quote.Lines))
	for i, line := range o.Quote.Lines {
		shares[i] = Share{line.Ref(), line.Quantity}
	}
	return shares
}

// Order returns a completed session's order as it was placed.
func (s *Session) Order() *Order {
	q := s.Quote
	q.Problems, q.ContinueURL = nil, "" // the backend's words may name the buyer
	return &Order{ID: s.OrderID, URL: s.OrderURL, SessionID: s.ID, Client: s.Client, BaseURL: s.BaseURL, Quote: q, Transaction: s.Transaction}
}

// newOrder returns the writes that keep a session's order, and tell of it. Its document is named for the
// session, so that no answer of the backend's can make it conflict.
func (s *Service) newOrder(session *Session) []*journal.Document {
	order := session.Order()
	order.PlacedAt = s.pipeline.Now()
	doc := &journal.Document{Scope: s.pipeline.Scope(), Kind: orderKind, ID: session.ID, Group: orderGroup(order.ID)}
	s.announce(doc, order)
	docs := []*journal.Document{doc, s.notice(order, "placed", order.Quote.Total)}
	if order.Transaction != "" {
		docs = append(docs, s.newLabel(order))
	}
	return docs
}

// notice returns the write that tells the merchant's own systems of an order's latest change.
func (s *Service) notice(order *Order, change string, minorUnits int64) *journal.Document {
	amount, _ := s.cards.PriceOf(minorUnits, order.Quote.Currency) // it is at most a total that was charged
	notice := journal.Notice{
		Key:  "order " + order.SessionID + " " + strconv.Itoa(len(order.Events)),
		Site: s.pipeline.Config().Site, Mode: s.pipeline.Mode(), TransactionID: order.Transaction,
		Order: &journal.OrderChange{ID: order.ID, Change: change, Amount: amount},
	}
	return notice.Document(s.pipeline.Now())
}

// announce puts an order that has news into its document, and queues the webhook.
func (s *Service) announce(doc *journal.Document, order *Order) {
	now := s.pipeline.Now()
	doc.Data, doc.ExpiresAt = Encode(order), now.Add(orderRetention)
	if order.Client.Webhook != "" && doc.DueAt.IsZero() { // otherwise an earlier webhook has its turn first
		doc.DueAt = now
	}
}

func orderGroup(id string) string { return hex.EncodeToString(journal.Key("order", id)[:16]) }

// findOrder returns the newest order with the backend's id that suits.
func (s *Service) findOrder(ctx context.Context, id string, suits func(*Order) bool) (doc *journal.Document, order *Order, err error) {
	docs, err := s.pipeline.Journal().Grouped(ctx, s.pipeline.Scope(), orderKind, orderGroup(id), maxNamesakes)
	if err != nil {
		return nil, nil, err
	}
	for _, candidate := range docs {
		found := new(Order)
		if err := json.Unmarshal(candidate.Data, found); err != nil {
			return nil, nil, err
		}
		if suits(found) && (order == nil || found.PlacedAt.After(order.PlacedAt)) {
			doc, order = candidate, found
		}
	}
	if order == nil {
		return nil, nil, pipeline.NewProblem(pipeline.NotFound, "There is no such order.")
	}
	return doc, order, nil
}

// GetOrder returns one of the client's orders.
func (s *Service) GetOrder(call *Call, id string) (*Order, *pipeline.Problem) {
	_, order, err := s.findOrder(call.context(), id, func(o *Order) bool { return o.Client.is(call.Client) })
	return order, s.problem(call, err)
}

func (s *Service) serveCallback(w http.ResponseWriter, caller *pipeline.Caller) {
	if !s.callbackToken.Matches(BearerToken(caller.HTTP)) {
		if problem := s.WrongToken(caller); problem != nil {
			problem.Write(w)
			return
		}
		problem := pipeline.NewProblem(pipeline.AuthorizationRequired, "Send the checkout's callback_token as a bearer token.")
		problem.Status = http.StatusUnauthorized
		w.Header().Set("WWW-Authenticate", "Bearer")
		problem.Write(w)
		return
	}
	body, problem := caller.ReadBody(w, MaxBody)
	if problem == nil {
		problem = s.problem(&Call{Caller: caller}, s.addEvent(caller.HTTP.Context(), body))
	}
	if problem != nil {
		problem.Write(w)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

// addEvent merges a callback into its order, once for each event id.
func (s *Service) addEvent(ctx context.Context, body []byte) error {
	var report struct {
		Event
		OrderID orderID `json:"order_id"`
	}
	invalid := func(reason any) error {
		return pipeline.NewProblem(pipeline.InputInvalid, "The event is invalid: %v.", reason)
	}
	switch err := wire.Unmarshal("the body", body, &report); {
	case err != nil:
		return invalid(err)
	case report.ID == "" || report.OrderID == "":
		return invalid("it needs an event_id and an order_id")
	case !slices.Contains([]EventType{OrderShipped, OrderDelivered, OrderCanceled, OrderRefunded}, report.Type):
		return invalid("type must be shipped, delivered, canceled or refunded")
	case report.OccurredAt.UTC().Year() < 0 || report.OccurredAt.UTC().Year() > 9999: // RFC 3339 could not write it
		return invalid("occurred_at is out of range")
	case report.Tracking.URL != "" && !isWebURL(report.Tracking.URL):
		return invalid("tracking.url must be a whole URL")
	}
	for {
		doc, order, err := s.findOrder(ctx, string(report.OrderID), func(*Order) bool { return true })
		if err != nil || slices.ContainsFunc(order.Events, func(e Event) bool { return e.ID == report.ID }) {
			return err
		}
		event := report.Event
		event.OccurredAt = cmp.Or(event.OccurredAt, s.pipeline.Now()).UTC()
		if left := order.Quote.Total - order.Refunded(); event.Type == OrderRefunded {
			if event.Amount = cmp.Or(event.Amount, left); event.Amount < 1 || event.Amount > left {
				return invalid("amount must be above zero, and no more than what has not been refunded yet")
			}
		}
		if order.Events = append(order.Events, event); len(order.Events) > maxEvents {
			return invalid("the order has too many events")
		}
		if event.Type == OrderRefunded { // first, since a repeated event gets no further than its id
			if err := s.bookRefunds(ctx, order, event); err != nil {
				return err
			}
		}
		s.announce(doc, order)
		amount := order.Quote.Total
		if event.Type == OrderRefunded {
			amount = event.Amount
		}
		if err := s.pipeline.Journal().Save(ctx, doc, s.notice(order, string(event.Type), amount)); !errors.Is(err, errRaced) {
			return err
		}
	}
}
