// Package money holds exact amounts. No amount is ever a float.
package money

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Scale is the number of decimal places that an Amount keeps.
const Scale = 9

// Unit is one whole unit of a currency: a dollar, a USDC.
const Unit Amount = 1e9

// Max is the largest amount.
const Max Amount = math.MaxInt64

// Amount counts billionths of a currency's unit. That is fine enough for a
// price per language-model token and lets SQL do exact arithmetic.
type Amount int64

var (
	decimalSyntax  = regexp.MustCompile(`^(\d+)(?:\.(\d+))?$`)
	currencySyntax = regexp.MustCompile(`^[A-Z][A-Z0-9.]{1,11}$`)
)

// ParseAmount reads a non-negative decimal such as 0.08.
func ParseAmount(text string) (Amount, error) {
	parts := decimalSyntax.FindStringSubmatch(text)
	if parts == nil {
		return 0, fmt.Errorf("%q is not an amount: write digits with a decimal point, such as 0.08", text)
	}
	fraction := strings.TrimRight(parts[2], "0")
	if len(fraction) > Scale {
		return 0, fmt.Errorf("%s has more than %d decimal places: round it", text, Scale)
	}
	n, err := strconv.ParseInt(parts[1]+fraction+strings.Repeat("0", Scale-len(fraction)), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s is above the largest amount, %d", text, math.MaxInt64/Unit)
	}
	return Amount(n), nil
}

// FromUnits converts a count of a currency's smallest units, such as cents.
func FromUnits(units *big.Int, decimals int) (Amount, error) {
	n, exact := rescale(units, decimals, Scale)
	if !exact || !n.IsInt64() {
		return 0, fmt.Errorf("%s units of %d decimal places do not fit an amount", units, decimals)
	}
	return Amount(n.Int64()), nil
}

// Units converts to a currency's smallest units. It never rounds.
func (a Amount) Units(decimals int) (*big.Int, error) {
	n, exact := rescale(big.NewInt(int64(a)), Scale, decimals)
	if !exact {
		return nil, fmt.Errorf("%s is finer than the currency's %d decimal places: round it", a, decimals)
	}
	return n, nil
}

func rescale(n *big.Int, from, to int) (scaled *big.Int, exact bool) {
	power := func(e int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(e)), nil) }
	scaled, rest := new(big.Int).QuoRem(new(big.Int).Mul(n, power(to)), power(from), new(big.Int))
	return scaled, rest.Sign() == 0
}

// RoundUp returns the least multiple of step that is not under the amount. A step of zero changes nothing.
func (a Amount) RoundUp(step Amount) Amount {
	if step <= 0 || a%step == 0 {
		return a
	}
	return a - a%step + step
}

// Times multiplies by a non-negative count, and reports whether the product fits.
func (a Amount) Times(n int64) (Amount, bool) {
	if n < 0 || n > 0 && int64(a) > math.MaxInt64/n {
		return 0, false
	}
	return a * Amount(n), true
}

// String writes the shortest exact decimal with at least two places.
func (a Amount) String() string {
	if a < 0 {
		return "-" + (-a).String()
	}
	fraction := strconv.FormatInt(int64(a%Unit+Unit), 10)[1:]
	return strconv.FormatInt(int64(a/Unit), 10) + "." + fraction[:2] + strings.TrimRight(fraction[2:], "0")
}

// MarshalText makes amounts strings in JSON, which no reader rounds.
func (a Amount) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Amount) UnmarshalText(text []byte) (err error) {
	*a, err = ParseAmount(string(text))
	return err
}

// Price is an amount in a currency.
type Price struct {
	Amount Amount `json:"amount"`
	// Currency is an upper-case code or token symbol: USD, USDC.
	Currency string `json:"currency"`
}

// ParsePrice reads the two words of a price, such as 0.08 and USDC.
func ParsePrice(amount, currency string) (Price, error) {
	a, err := ParseAmount(amount)
	if err != nil {
		return Price{}, err
	}
	price := Price{Amount: a, Currency: strings.ToUpper(currency)}
	return price, price.Validate()
}

// Validate reports why the price cannot be charged by anyone.
func (p Price) Validate() error {
	if !currencySyntax.MatchString(p.Currency) {
		return fmt.Errorf("%q is not a currency: write an upper-case code such as USDC or USD", p.Currency)
	}
	if p.Amount <= 0 {
		return fmt.Errorf("a price must be above zero: write \"price free\" to charge nothing")
	}
	return nil
}

func (p Price) String() string { return p.Amount.String() + " " + p.Currency }

// In returns the price in a currency, among prices that have one each.
func In(prices []Price, currency string) (Price, bool) {
	for _, price := range prices {
		if price.Currency == currency {
			return price, true
		}
	}
	return Price{}, false
}
