package credit

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

var errUnknownToken = errors.New("this site has no such credit token")

// maxKnownTokens bounds knownTokens to about 20 MB.
const maxKnownTokens = 100_000

// knownTokens spares a call the journal read. It can never be out of date: what
// a token stands for is constant, and the debit itself refuses a revoked balance.
type knownTokens struct {
	accounts sync.Map
	added    atomic.Int64
}

// accountOf authenticates a token.
func (r *Rail) accountOf(ctx context.Context, token string) (account, error) {
	digest := [32]byte(journal.Key(token))
	if known, ok := r.known.accounts.Load(digest); ok {
		return known.(account), nil
	}
	found, err := tokens.Lookup(ctx, r.pipeline, token)
	switch {
	case errors.Is(err, journal.ErrNotFound):
		return found, errUnknownToken
	case err != nil:
		return found, fmt.Errorf("%w: %w", pipeline.ErrUnavailable, err)
	}
	if r.known.added.Add(1)%maxKnownTokens == 0 {
		r.known.accounts.Clear()
	}
	r.known.accounts.Store(digest, found)
	return found, nil
}

// offer sells one capability for credit.
type offer struct {
	rail   *Rail
	prices []money.Price
	// terms is the challenge, as JSON.
	terms []byte
}

// terms tell a buyer what the call costs in credit, and where to get some.
type terms struct {
	Prices []money.Price `json:"prices"`
	Packs  []Listing     `json:"packs"`
}

// Offer implements pipeline.Rail.
func (r *Rail) Offer(t pipeline.Terms) (pipeline.Offer, error) {
	text, err := json.Marshal(terms{t.Prices, r.PacksFor(t.Prices)})
	return &offer{r, t.Prices, text}, err
}

// Challenge implements pipeline.Offer.
func (o *offer) Challenge(req *pipeline.Request, _ pipeline.Challenge, to *pipeline.Wire) {
	to.Body = append(to.Body, pipeline.Member{Name: Name, Value: o.terms})
	if req.Carrier&pipeline.Metadata != 0 {
		to.SetMeta(offerKey, o.terms)
	}
	showBalance(req, to)
}

// Verify implements pipeline.Offer. Whether the balance suffices is the debit's to say.
func (o *offer) Verify(ctx context.Context, _ *pipeline.Request, p pipeline.Proof) (journal.Payment, error) {
	payer, err := o.rail.accountOf(ctx, p.(*proof).token)
	if err != nil {
		return journal.Payment{}, err
	}
	price, found := money.In(o.prices, payer.Currency)
	if !found {
		return journal.Payment{}, fmt.Errorf("the balance is in %s, and this call costs %s", payer.Currency, money.Either(o.prices))
	}
	return journal.Payment{Payer: payer.Balance, Price: price}, nil
}

// proof is a credit token.
type proof struct {
	rail  *Rail
	token string
	// balance is what is left, once the call has seen it.
	balance *money.Price
}

// Decode implements pipeline.Rail.
func (r *Rail) Decode(req *pipeline.Request) (pipeline.Proof, error) {
	if token := tokens.Find(req.Wire); token != "" {
		return &proof{rail: r, token: token}, nil
	}
	return nil, nil
}

// Identity implements pipeline.Proof. A token pays many times, so it has no replay key.
func (p *proof) Identity() pipeline.Identity { return pipeline.Identity{Sender: p.sender} }

// sender names the token's balance, if this site has issued the token.
func (p *proof) sender(ctx context.Context) (payer string, authentic bool) {
	owner, err := p.rail.accountOf(ctx, p.token)
	return owner.Balance, err == nil
}

// Settle implements pipeline.Proof. It is never called, since the Tender leaves no payment unknown.
func (*proof) Settle(context.Context, *journal.Transaction) pipeline.Settlement {
	return pipeline.Settlement{Verdict: pipeline.NotSent, Reason: "credit is debited with the reservation"}
}

// Receipt implements pipeline.Proof.
func (*proof) Receipt(req *pipeline.Request, _ *journal.Transaction, to *pipeline.Wire) {
	showBalance(req, to)
}

func showBalance(req *pipeline.Request, to *pipeline.Wire) {
	p, ok := req.Proof.(*proof)
	if !ok || p.balance == nil {
		return
	}
	if req.Carrier&pipeline.Headers != 0 {
		to.AddHeader(balanceHeader, p.balance.String())
	}
	if req.Carrier&pipeline.Metadata != 0 {
		left, _ := json.Marshal(struct { // an amount and a currency always encode
			Balance  money.Amount `json:"balance"`
			Currency string       `json:"currency"`
		}{p.balance.Amount, p.balance.Currency})
		to.SetMeta(balanceKey, left)
	}
}
