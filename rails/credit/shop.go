package credit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"github.com/go-json-experiment/json"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// This file holds the rail's own capabilities: one for each pack, and one that reads a balance.

const (
	basePath = pipeline.WellKnown + "/credit"
	noInput  = `{"type":"object","properties":{},"additionalProperties":false}`
)

var packName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,48}$`)

func (p Pack) id() string   { return Name + "." + p.Name }
func (p Pack) path() string { return basePath + "/" + p.Name }

// Listing tells a buyer how to buy a pack in one currency.
type Listing struct {
	Name string `json:"name"`
	money.Price
	Capability string `json:"capability"`
	Method     string `json:"method"`
	Path       string `json:"path"`
}

func (r *Rail) listings(wanted func(money.Price) bool) (all []Listing) {
	for _, pack := range r.Packs {
		for _, price := range pack.Prices {
			if wanted(price) {
				all = append(all, Listing{pack.Name, price, pack.id(), http.MethodPost, pack.path()})
			}
		}
	}
	return all
}

// PacksFor lists the packs whose credit can pay one of the prices.
func (r *Rail) PacksFor(prices []money.Price) []Listing {
	return r.listings(func(pack money.Price) bool {
		_, found := money.In(prices, pack.Currency)
		return found
	})
}

// Statement is a balance as its owner sees it.
type Statement struct {
	Token    string       `json:"token,omitzero"`
	Balance  money.Amount `json:"balance"`
	Currency string       `json:"currency"`
	// ID names the balance in receipts, and to the operator.
	ID string `json:"id"`
}

func statementOf(balance *journal.Balance) Statement {
	return Statement{Balance: balance.Amount, Currency: balance.Currency, ID: balance.ID}
}

func (r *Rail) registerPack(pack Pack) error {
	if !packName.MatchString(pack.Name) || pack.Name == "balance" {
		return errors.New(`a pack's name is up to 48 letters, digits, dashes and underscores, and not "balance"`)
	}
	if len(pack.Prices) == 0 {
		return errors.New("it has no price")
	}
	return r.pipeline.Register(&pipeline.Capability{
		ID: pack.id(), Name: "Credit pack " + pack.Name, Source: "rail " + Name,
		Description: fmt.Sprintf("Buys %s of credit. Later calls pay with the token that it returns, sent as Authorization: Bearer or in the %s header. "+
			"If this call carries a token, it tops that balance up.", money.Either(pack.Prices), tokenHeader),
		Route: route.MustParse(http.MethodPost, pack.path()), Input: []byte(noInput), Prices: pack.Prices,
		Expose: []string{pipeline.EveryChannel}, ExceptPayments: []string{Name}, Flow: pipeline.Upfront,
		// The result holds a token, so each delivery makes it anew.
		Repeatable: true, KeepResults: -1,
		Guards: []pipeline.Guard{packSale{r}}, Executor: packSale{r},
	})
}

// packSale sells a pack. The journal credits the balance in the commit that
// settles the payment, so all that is left to run is the minting of a token.
type packSale struct{ rail *Rail }

// Admit chooses the balance: the token's, in its currency alone, or else a new one.
func (s packSale) Admit(req *pipeline.Request) *pipeline.Problem {
	token := tokens.Find(req.Wire)
	if token == "" {
		s.fund(req, journal.NewBalance)
		return nil
	}
	const remedy = "To open a new balance, leave the token out."
	balance, problem := s.rail.balanceOf(req.Context(), token)
	if problem != nil {
		if problem.Code == pipeline.AuthorizationInvalid {
			problem.Detail += " " + remedy
		}
		return problem
	}
	price, found := money.In(req.Prices, balance.Currency)
	if !found {
		return pipeline.NewProblem(pipeline.InputInvalid, "The token's balance is in %s, and this pack costs %s. %s", balance.Currency, money.Either(req.Prices), remedy)
	}
	req.Prices = []money.Price{price}
	s.fund(req, balance.ID)
	return nil
}

// fund has the payment go into a balance.
func (s packSale) fund(req *pipeline.Request, balance string) {
	req.Selector = balance
	req.OnHold(func(tx *journal.Transaction) (journal.Effects, *pipeline.Problem) {
		switch {
		case tx.Payment.Funds != "": // a proof that is tried again keeps its balance
		case balance == journal.NewBalance:
			tx.Payment.Funds = journal.NewBalanceID(tx.CreatedAt)
		default:
			tx.Payment.Funds = balance
		}
		return journal.Effects{}, nil
	})
}

func (s packSale) Execute(ctx context.Context, run *pipeline.Run, w http.ResponseWriter) error {
	p := s.rail.pipeline
	balance, err := p.Journal().Balance(ctx, run.Transaction.Payment.Funds)
	if err != nil {
		return err
	}
	statement := statementOf(balance)
	if statement.Token = tokens.Find(run.Request.Wire); statement.Token == "" {
		var doc *journal.Document
		if statement.Token, doc, err = s.rail.mint(balance.ID, balance.Currency); err != nil {
			return err
		}
		run.Effects.Documents = append(run.Effects.Documents, doc)
	}
	return answer(w, statement)
}

func (r *Rail) mint(balance, currency string) (string, *journal.Document, error) {
	return tokens.Mint(r.pipeline, account{balance, currency}, time.Time{})
}

func (r *Rail) registerBalance() error {
	return r.pipeline.Register(&pipeline.Capability{
		ID: Name + ".balance", Name: "Credit balance", Source: "rail " + Name,
		Description: "Shows what is left of the credit whose token this call carries, and the packs on sale.",
		Route:       route.MustParse(http.MethodGet, basePath), Input: []byte(noInput),
		Expose: []string{pipeline.EveryChannel}, Executor: balanceInquiry{r},
	})
}

// balanceInquiry shows the packs, and the balance of a caller who has a token.
type balanceInquiry struct{ rail *Rail }

func (i balanceInquiry) Execute(ctx context.Context, run *pipeline.Run, w http.ResponseWriter) error {
	shown := struct {
		*Statement
		Packs []Listing `json:"packs"`
	}{Packs: i.rail.listings(func(money.Price) bool { return true })}
	if token := tokens.Find(run.Request.Wire); token != "" {
		balance, problem := i.rail.balanceOf(ctx, token)
		if problem != nil {
			problem.Write(w)
			return nil
		}
		shown.Statement = new(statementOf(balance))
	}
	return answer(w, shown)
}

// balanceOf reads a token's balance, unless it is revoked.
func (r *Rail) balanceOf(ctx context.Context, token string) (balance *journal.Balance, problem *pipeline.Problem) {
	owner, err := r.accountOf(ctx, token)
	if err == nil {
		balance, err = r.pipeline.Journal().Balance(ctx, owner.Balance)
	}
	switch {
	case errors.Is(err, errUnknownToken), err == nil && balance.Revoked:
		return nil, pipeline.NewProblem(pipeline.AuthorizationInvalid, "The credit token is unknown or revoked.")
	case err != nil:
		r.pipeline.Logger().Error("reading a balance", zap.Error(err))
		return nil, pipeline.NewProblem(pipeline.Unavailable, "Balances cannot be read at the moment.")
	}
	return balance, nil
}

func answer(w http.ResponseWriter, value any) error {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "private, no-store")
	return json.MarshalWrite(w, value)
}
