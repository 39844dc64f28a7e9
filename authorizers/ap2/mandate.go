package ap2

import (
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json/jsontext"
)

// kind is a mandate's subject. Its vct is the kind, ".open" if it is open, and a version.
type kind string

const (
	checkoutKind kind = "mandate.checkout"
	paymentKind  kind = "mandate.payment"
)

// mandate holds the claims of all four types. A closed one approves one purchase; an open one lets
// an agent's key close it, within constraints.
type mandate struct {
	validity
	Type string `json:"vct"`

	Constraints  []constraint `json:"constraints"`
	Confirmation struct {
		Key *jose.JSONWebKey `json:"jwk"`
	} `json:"cnf"`

	CheckoutJWT  string `json:"checkout_jwt"`
	CheckoutHash string `json:"checkout_hash"`

	// TransactionID is the hash of the checkout that is paid for.
	TransactionID string `json:"transaction_id"`
	Payee         party  `json:"payee"`
	Amount        sum    `json:"payment_amount"`
	Instrument    party  `json:"payment_instrument"`
	PISP          party  `json:"pisp"`
	ExecutionDate string `json:"execution_date"`

	RiskData jsontext.Value `json:"risk_data"`
	// Others are compared as the text that jsonvalue.Append gave them.
	Others map[string]jsontext.Value `json:",embed"`
}

// party is what identifies a merchant, an item, an instrument or a payment initiator.
type party struct {
	ID     string `json:"id"`
	Type   string `json:"type"`
	Domain string `json:"domain_name"`
}

// sum is an amount in a currency's minor units.
type sum struct {
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
}

// keeps reports whether a closed mandate has every value that an open one fixed.
func (m *mandate) keeps(open *mandate) bool {
	for name, value := range open.Others {
		if !slices.Equal(value, m.Others[name]) {
			return false
		}
	}
	return kept(open.CheckoutJWT, m.CheckoutJWT) && kept(open.CheckoutHash, m.CheckoutHash) && kept(open.TransactionID, m.TransactionID) &&
		kept(open.Payee, m.Payee) && kept(open.Amount, m.Amount) && kept(open.Instrument, m.Instrument) &&
		kept(open.PISP, m.PISP) && kept(open.ExecutionDate, m.ExecutionDate)
}

func kept[T comparable](fixed, given T) bool {
	var unset T
	return fixed == unset || fixed == given
}

// skew is how far another party's clock may be from ours, as in AP2's reference code.
const skew = 5 * time.Minute

// validity holds a token's or a mandate's times, in Unix seconds.
type validity struct {
	IssuedAt  *float64 `json:"iat"`
	NotBefore *float64 `json:"nbf"`
	Expires   *float64 `json:"exp"`
}

func (v validity) check(now time.Time) error {
	earliest, latest := float64(now.Add(-skew).Unix()), float64(now.Add(skew).Unix())
	switch {
	case v.Expires != nil && *v.Expires < earliest:
		return badCredential("it has expired")
	case v.IssuedAt != nil && *v.IssuedAt > latest, v.NotBefore != nil && *v.NotBefore > latest:
		return badCredential("it is not valid yet")
	}
	return nil
}
