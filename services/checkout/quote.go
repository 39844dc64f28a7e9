package checkout

import (
	"errors"
	"fmt"
	"math/big"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// maxAmount is the largest integer that every JSON reader holds exactly.
const maxAmount = 1<<53 - 1

var currencySyntax = regexp.MustCompile(`^[A-Z]{3}$`)

// Quote is the backend's price for a cart. Amounts are in the currency's minor units.
type Quote struct {
	Currency string   `json:"currency"`
	Lines    []Line   `json:"lines"`
	Discount int64    `json:"discount,omitzero"`
	Tax      int64    `json:"tax,omitzero"`
	Total    int64    `json:"total"`
	Options  []Option `json:"options,omitempty"`
	OptionID string   `json:"option_id,omitzero"`
	// Problems are why the cart cannot be ordered yet, and the discount codes that do not apply.
	Problems []Problem `json:"problems,omitempty"`
	// ContinueURL is where a person can finish the purchase.
	ContinueURL string `json:"continue_url,omitzero"`
}

// Line is a priced item.
type Line struct {
	ID         string `json:"id"`
	Title      string `json:"title"`
	UnitAmount int64  `json:"unit_amount"`
	Quantity   int64  `json:"quantity"`
}

// Ref is the line's own id, which stays the same as the cart changes.
func (l Line) Ref() string { return "li_" + l.ID }

// Amount is the line's price before discount and tax.
func (l Line) Amount() int64 { return l.UnitAmount * l.Quantity }

// Option is a way to fulfil the order.
type Option struct {
	ID     string `json:"id"`
	Title  string `json:"title"`
	Type   string `json:"type"`
	Amount int64  `json:"amount"`
}

// The types of option.
const (
	Shipping = "shipping"
	Digital  = "digital"
)

// Problem is something that the agent or the buyer has to know or mend.
type Problem struct {
	Code    ProblemCode `json:"code"`
	Message string      `json:"message"`
	// Field names a part of the cart, such as ship_to.country.
	Field        string `json:"field,omitzero"`
	ItemID       string `json:"item_id,omitzero"`
	DiscountCode string `json:"discount_code,omitzero"`
}

// ProblemCode is a kind of Problem.
type ProblemCode string

// The kinds of problem. A backend may send any but the last.
const (
	Missing         ProblemCode = "missing"
	Invalid         ProblemCode = "invalid"
	OutOfStock      ProblemCode = "out_of_stock"
	UnknownItem     ProblemCode = "unknown_item"
	Undeliverable   ProblemCode = "undeliverable"
	NeedsBuyer      ProblemCode = "needs_buyer"
	PriceChanged    ProblemCode = "price_changed"
	PaymentDeclined ProblemCode = "payment_declined"
)

// Blocks reports whether the problem keeps the order from being placed. A discount code that
// does not apply leaves the price as quoted, and a declined card can be followed by another.
func (p Problem) Blocks() bool { return p.DiscountCode == "" && p.Code != PaymentDeclined }

// Option returns the chosen option, or the zero one.
func (q *Quote) Option() Option {
	if i := slices.IndexFunc(q.Options, func(o Option) bool { return o.ID == q.OptionID }); i >= 0 {
		return q.Options[i]
	}
	return Option{}
}

// LineRefs lists the ids of the lines.
func (q *Quote) LineRefs() []string {
	refs := make([]string, len(q.Lines))
	for i, line := range q.Lines {
		refs[i] = line.Ref()
	}
	return refs
}

// Total is one row of a bill, as both protocols write it.
type Total struct {
	Type        string `json:"type"`
	DisplayText string `json:"display_text"`
	Amount      int64  `json:"amount"`
}

// Flat is the bill of one thing with nothing added.
func Flat(amount int64) []Total {
	return []Total{{"subtotal", "Subtotal", amount}, {"total", "Total", amount}}
}

// Totals returns the bill. The protocols differ in the sign of a discount, which is 1 or -1.
func (q *Quote) Totals(discountSign int64) []Total {
	option := q.Option()
	rows := []Total{{"subtotal", "Subtotal", q.Total + q.Discount - option.Amount - q.Tax}}
	if q.Discount > 0 {
		rows = append(rows, Total{"discount", "Discount", discountSign * q.Discount})
	}
	if option.ID != "" {
		rows = append(rows, Total{"fulfillment", option.Title, option.Amount})
	}
	if q.Tax > 0 {
		rows = append(rows, Total{"tax", "Tax", q.Tax})
	}
	return append(rows, Total{"total", "Total", q.Total})
}

// sameTerms reports whether whoever agreed to one quote has agreed to the other.
func (q *Quote) sameTerms(other *Quote) bool {
	return q.Total == other.Total && q.Currency == other.Currency && q.OptionID == other.OptionID &&
		len(q.Lines) == len(other.Lines) && !slices.ContainsFunc(q.Lines, func(l Line) bool { return other.quantity(l.ID) != l.Quantity })
}

func (q *Quote) quantity(itemID string) int64 {
	if i := q.lineOf(itemID); i >= 0 {
		return q.Lines[i].Quantity
	}
	return 0
}

func (q *Quote) lineOf(itemID string) int {
	return slices.IndexFunc(q.Lines, func(l Line) bool { return l.ID == itemID })
}

// check refuses a quote that breaks the contract. Its errors are logged, so they quote no text of the cart.
func (q *Quote) check(cart *Cart) error {
	q.Currency = strings.ToUpper(q.Currency)
	amounts := []int64{q.Total, q.Discount, q.Tax}
	for i, option := range q.Options {
		if option.ID == "" || option.Title == "" || option.Type != Shipping && option.Type != Digital {
			return fmt.Errorf("options[%d] needs an id, a title, and the type shipping or digital", i)
		}
		amounts = append(amounts, option.Amount)
	}
	sum := new(big.Int)
	for i, line := range q.Lines {
		if line.ID == "" || line.Title == "" || line.Quantity < 1 || q.lineOf(line.ID) != i {
			return fmt.Errorf("lines[%d] needs an id of its own, a title and a quantity above zero", i)
		}
		amounts = append(amounts, line.UnitAmount, line.Quantity)
		sum.Add(sum, new(big.Int).Mul(big.NewInt(line.UnitAmount), big.NewInt(line.Quantity)))
	}
	needsBuyer := slices.ContainsFunc(q.Problems, func(p Problem) bool { return p.Code == NeedsBuyer })
	switch {
	case !currencySyntax.MatchString(q.Currency):
		return errors.New("currency must be a three-letter code")
	case slices.Min(amounts) < 0 || slices.Max(amounts) > maxAmount || sum.Cmp(big.NewInt(maxAmount)) > 0:
		return errors.New("an amount is negative or too large")
	case q.OptionID != "" && q.Option().ID == "":
		return errors.New("option_id is not among the options")
	case sum.Int64()-q.Discount+q.Option().Amount+q.Tax != q.Total:
		return fmt.Errorf("total is %d, and lines - discount + option + tax is %d - %d + %d + %d", q.Total, sum, q.Discount, q.Option().Amount, q.Tax)
	case (needsBuyer || q.ContinueURL != "") && !isWebURL(q.ContinueURL):
		return errors.New("continue_url must be a whole URL, and needs_buyer requires one")
	case !slices.ContainsFunc(q.Problems, Problem.Blocks) && slices.ContainsFunc(cart.Items, func(item Item) bool { return q.quantity(item.ID) != item.Quantity }):
		return errors.New("an item or its quantity is not in the lines, and no problem says why")
	}
	return checkProblems(q.Problems)
}

func checkProblems(problems []Problem) error {
	known := []ProblemCode{Missing, Invalid, OutOfStock, UnknownItem, Undeliverable, NeedsBuyer, PriceChanged}
	for i, p := range problems {
		if !slices.Contains(known, p.Code) || p.Message == "" {
			return fmt.Errorf("problems[%d] needs a message and one of the codes %s", i, known)
		}
	}
	return nil
}

func isWebURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "https" || u.Scheme == "http") && u.Host != ""
}
