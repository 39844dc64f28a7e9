package ap2

import (
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/signing"
)

const checkoutType = "checkout+jwt"

// checkout is what the merchant signs and the person approves: one call at one price, in the shape
// of a UCP checkout, which is what AP2's constraints are written for.
type checkout struct {
	ID       string `json:"id"`
	Merchant struct {
		ID      string `json:"id"`
		Name    string `json:"name"`
		Website string `json:"website"`
	} `json:"merchant"`
	Lines    [1]line    `json:"line_items"`
	Status   string     `json:"status"`
	Currency string     `json:"currency"`
	Totals   [2]total   `json:"totals"`
	Links    []struct{} `json:"links"`
	Expires  int64      `json:"exp"`
	Terms    terms      `json:"agent_commerce"`
}

type line struct {
	ID   string `json:"id"`
	Item struct {
		ID    string `json:"id"`
		Title string `json:"title"`
		Price int64  `json:"price"`
	} `json:"item"`
	Quantity int      `json:"quantity"`
	Totals   [2]total `json:"totals"`
}

type total struct {
	Type   string `json:"type"`
	Amount int64  `json:"amount"`
}

// terms are what UCP's shape has no place for.
type terms struct {
	// Audience is the aud that an agent's token must have. Its nonce is the checkout's id.
	Audience string `json:"aud"`
	// Scope is the site and its kind of money. Another that has the same key_file keeps its own holds.
	Scope string `json:"scope"`
	Input string `json:"input_hash"`
	// Price is exact, unlike the totals.
	Price        money.Price   `json:"price"`
	Destinations []destination `json:"destinations"`
}

type destination struct {
	Rail string `json:"rail"`
	pipeline.Destination
}

func (a *Authorizer) newCheckout(req *pipeline.Request, price money.Price) *checkout {
	due := minorUnits(price)
	c := &checkout{
		ID: rand.Text(), Status: "ready_for_complete", Currency: due.Currency, Totals: [2]total{{"subtotal", due.Amount}, {"total", due.Amount}},
		Expires: a.pipeline.Now().Add(time.Duration(a.Lifetime)).Unix(),
		Terms:   terms{Audience: a.Audience, Scope: a.pipeline.Scope(), Input: b64.EncodeToString(req.Input.Digest()), Price: price},
	}
	c.Merchant.ID, c.Merchant.Name, c.Merchant.Website = a.MerchantID, a.pipeline.Config().Merchant, req.Caller.BaseURL
	l := &c.Lines[0]
	l.ID, l.Quantity, l.Totals = "1", 1, c.Totals
	l.Item.ID, l.Item.Title, l.Item.Price = req.Capability.ID, req.Capability.Name, due.Amount
	for _, rail := range req.Capability.Payments {
		if a.pipeline.Rail(rail).CanCharge(price) == nil {
			c.Terms.Destinations = append(c.Terms.Destinations, a.destinations(rail, price)...)
		}
	}
	return c
}

// destinations lists where a rail sends a price. One that cannot say is known by its name alone.
func (a *Authorizer) destinations(rail string, price money.Price) (all []destination) {
	payee, ok := a.pipeline.Rail(rail).(pipeline.Payee)
	if !ok {
		return []destination{{Rail: rail}}
	}
	for _, to := range payee.Destinations(price.Currency) {
		all = append(all, destination{rail, to})
	}
	return all
}

// approved returns the checkout in a closed mandate, if it is ours and is for this very purchase.
func (a *Authorizer) approved(req *pipeline.Request, payment *journal.Payment, mandates chain) (*checkout, error) {
	m := mandates.closed()
	if m.CheckoutJWT == "" || m.CheckoutHash != digest(mandates.last().hash, m.CheckoutJWT) {
		return nil, badMandate("its checkout_jwt is not disclosed, or does not match its checkout_hash")
	}
	payload, err := a.keys.Verify(req.Context(), checkoutType, m.CheckoutJWT)
	if errors.Is(err, signing.ErrForeign) {
		return nil, badMandate("its checkout was not signed by this site")
	} else if err != nil {
		return nil, err
	}
	c := new(checkout)
	if err := json.Unmarshal(payload, c); err != nil {
		return nil, err
	}
	unapproved := func(to destination) bool {
		return kept(to.Network, payment.Network) && !slices.Contains(c.Terms.Destinations, to)
	}
	switch {
	case c.Terms.Scope != a.pipeline.Scope():
		return nil, badMandate("its checkout is for another site or kind of money")
	case c.Expires < a.pipeline.Now().Unix():
		return nil, badMandate("its checkout has expired")
	case c.Lines[0].Item.ID != req.Capability.ID:
		return nil, badMandate("its checkout is for another capability")
	case c.Terms.Input != b64.EncodeToString(req.Input.Digest()):
		return nil, badMandate("its checkout is for another input")
	case c.Terms.Price != payment.Price:
		return nil, badMandate("its checkout is for the price %s, not %s", c.Terms.Price, payment.Price)
	case slices.ContainsFunc(a.destinations(payment.Rail, payment.Price), unapproved):
		return nil, badMandate("its checkout is for another destination")
	}
	return c, nil
}
