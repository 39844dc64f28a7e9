package checkout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// maxAnswer is the largest answer that quote or order may give, in bytes.
const maxAnswer = 256 << 10

type quoteRequest struct {
	SessionID string `json:"session_id"`
	Cart
}

type orderRequest struct {
	quoteRequest
	ExpectedTotal int64 `json:"expected_total"`
	// Payment is nil when the total is zero.
	Payment *payment `json:"payment,omitzero"`
}

type payment struct {
	Provider  string `json:"provider"`
	Reference string `json:"reference"`
}

// orderAnswer is the order that was placed, or the problems for which none was.
type orderAnswer struct {
	ID       orderID   `json:"id"`
	URL      string    `json:"url"`
	Problems []Problem `json:"problems"`
}

// orderID is the backend's name for an order, which it may write as a string or a number.
type orderID string

func (id *orderID) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	token, err := d.ReadToken()
	switch {
	case err != nil || token.Kind() == 'n': // many serializers write an absent id as null
		return err
	case token.Kind() != '"' && token.Kind() != '0':
		return errors.New("an order's id is a string or a number")
	}
	*id = orderID(token.String())
	return nil
}

// requote prices the session's cart afresh.
func (s *Service) requote(call *Call, session *Session) *pipeline.Problem {
	quote, err := s.quote(call.context(), call.Caller, quoteRequest{session.ID, session.Cart})
	if err != nil {
		if call.context().Err() == nil {
			s.pipeline.Logger().Warn("the checkout's quote failed", zap.String("session", session.logID()), zap.Error(err))
		}
		if errors.Is(err, pipeline.ErrTimeout) {
			return pipeline.NewProblem(pipeline.BackendTimeout, "The shop did not price the cart in time. Nothing was charged.")
		}
		return pipeline.NewProblem(pipeline.BackendFailed, "The shop could not price the cart. Nothing was charged.")
	}
	if problem := s.objection(&session.Cart, quote); problem != nil {
		quote.Problems = append(quote.Problems, *problem)
	}
	session.Quote, session.Notices = *quote, nil
	return nil
}

// objection is the gateway's own reason why a quote cannot be paid.
func (s *Service) objection(cart *Cart, q *Quote) *Problem {
	switch {
	case cart.Currency != "" && cart.Currency != q.Currency:
		return &Problem{Code: Invalid, Field: "currency", Message: "The shop sells these items in " + q.Currency + ". Start a new checkout in that currency."}
	case slices.ContainsFunc(q.Problems, Problem.Blocks):
		return nil
	case len(q.Options) > 0 && q.OptionID == "":
		return &Problem{Code: Missing, Field: "option_id", Message: "Choose a fulfillment option."}
	case cart.OptionID != "" && len(q.Options) > 0 && cart.OptionID != q.OptionID:
		return &Problem{Code: Invalid, Field: "option_id", Message: "The chosen fulfillment option is not available. Choose another."}
	case q.Total == 0:
		return nil
	}
	if price, err := s.price(q); err != nil || s.cards.CanCharge(price) != nil {
		return &Problem{Code: Invalid, Field: "items", Message: "The total is too small or too large to be paid by card in " + q.Currency + "."}
	}
	return nil
}

func (s *Service) price(q *Quote) (money.Price, error) { return s.cards.PriceOf(q.Total, q.Currency) }

func (s *Service) quote(ctx context.Context, caller *pipeline.Caller, req quoteRequest) (*Quote, error) {
	answer, err := s.send(ctx, caller, "checkout.quote", s.Quote, http.Header{}, req)
	if err != nil {
		return nil, err
	}
	if answer.status/100 != 2 {
		return nil, fmt.Errorf("%s answered %d", s.Quote, answer.status)
	}
	quote, err := answer.quote(&req.Cart)
	if err != nil {
		return nil, fmt.Errorf("the answer of %s: %w", s.Quote, err)
	}
	return quote, nil
}

func (r *recording) quote(cart *Cart) (*Quote, error) {
	var stated struct {
		Quote
		Total *int64 `json:"total"`
	}
	switch err := r.decode(&stated); {
	case err != nil:
		return nil, err
	case stated.Total != nil:
		stated.Quote.Total = *stated.Total
	case !slices.ContainsFunc(stated.Problems, Problem.Blocks): // or misnamed amounts would give the goods away
		return nil, errors.New("total is missing; a free order must say 0")
	}
	return &stated.Quote, stated.check(cart)
}

// order returns an answer only when the outcome is known: it has an ID, or else Problems.
func (s *Service) order(ctx context.Context, caller *pipeline.Caller, session *Session, paid *payment, header http.Header) (*orderAnswer, error) {
	req := orderRequest{quoteRequest{session.ID, session.Cart}, session.Quote.Total, paid}
	req.Currency, req.OptionID = session.Quote.Currency, session.Quote.OptionID
	answer, err := s.send(ctx, caller, s.purchase.ID, s.Order, header, req)
	if err != nil {
		return nil, err
	}
	var outcome orderAnswer
	placed := answer.status/100 == 2
	if !placed && answer.status != http.StatusConflict {
		return nil, fmt.Errorf("%s answered %d", s.Order, answer.status)
	}
	switch err := answer.decode(&outcome); {
	case err != nil:
		return nil, fmt.Errorf("the answer of %s: %w", s.Order, err)
	case placed && outcome.ID == "":
		return nil, fmt.Errorf("%s answered %d without the order's id", s.Order, answer.status)
	case placed:
		return &orderAnswer{ID: outcome.ID, URL: outcome.URL}, nil
	case len(outcome.Problems) == 0: // such as idempotency middleware saying that the first call still runs
		return nil, fmt.Errorf("%s answered 409 without problems", s.Order)
	}
	if checkProblems(outcome.Problems) != nil || !slices.ContainsFunc(outcome.Problems, Problem.Blocks) {
		// Misspelled or not, it says that there is no order, and the buyer should have the money back.
		outcome.Problems = []Problem{{Code: Invalid, Message: cmp.Or(outcome.Problems[0].Message, "The shop declined the order.")}}
	}
	return &orderAnswer{Problems: outcome.Problems}, nil
}

// send passes on none of the agent's headers: they hold its credentials, and a retry in the background has none.
func (s *Service) send(ctx context.Context, caller *pipeline.Caller, capability string, to route.Route, header http.Header, body any) (*recording, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.purchase.Timeout, pipeline.ErrTimeout)
	defer cancel()
	maps.Copy(header, s.purchase.BackendHeader)
	header.Set("Content-Type", pipeline.JSONBody)
	header.Set("Accept", pipeline.JSONBody)
	if s.pipeline.Mode() == journal.Test {
		header.Set(pipeline.ModeHeader, string(journal.Test))
	}
	answer := &recording{header: http.Header{}}
	err := s.pipeline.Backend().Send(ctx, &pipeline.BackendRequest{
		Caller: caller, Capability: capability, Method: to.Method, Path: to.Path, Header: header, Body: Encode(body),
	}, answer)
	if err = cmp.Or(context.Cause(ctx), answer.err, err); err != nil {
		return nil, fmt.Errorf("%s: %w", to, err)
	}
	return answer, nil
}

// recording holds a backend's answer.
type recording struct {
	header http.Header
	status int
	body   []byte
	err    error
}

func (r *recording) Header() http.Header { return r.header }

func (r *recording) Flush() {}

func (r *recording) WriteHeader(status int) {
	if r.status == 0 && status >= http.StatusOK {
		r.status = status
	}
}

func (r *recording) Write(data []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if len(r.body)+len(data) > maxAnswer {
		r.err = fmt.Errorf("the answer is over %d KiB", maxAnswer>>10)
		return 0, r.err
	}
	r.body = append(r.body, data...)
	return len(data), nil
}

// decode's error says where the answer is wrong, and quotes none of it.
func (r *recording) decode(value any) error {
	err := json.Unmarshal([]byte(strings.TrimPrefix(string(r.body), "\uFEFF")), value)
	if misfit, ok := errors.AsType[*json.SemanticError](err); ok && misfit.JSONPointer != "" {
		return fmt.Errorf("the value at %.80s has the wrong type; amounts are whole numbers of minor units", misfit.JSONPointer)
	} else if err != nil {
		return errors.New("it is not a JSON object")
	}
	return nil
}
