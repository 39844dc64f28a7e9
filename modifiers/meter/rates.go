package meter

import (
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/http/httpguts"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/modifiers/meter/llm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/modifiers/meter/tally"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Rate is the price of one unit of something that the backend counts. It has
// either Header or Pointer.
type Rate struct {
	money.Price
	// Header is the answer's header that holds the count.
	Header string `json:"header,omitempty"`
	// Pointer is the JSON pointer to the count, in the answer's body or in the
	// last event of its stream that has one.
	Pointer jsontext.Pointer `json:"pointer,omitempty"`
}

// unit names what the rate counts.
func (r Rate) unit() string { return r.Header + string(tally.Canonical(r.Pointer)) }

func (r Rate) kind() tally.Kind { return tally.KindOf(r.Pointer) }

func (m *Modifier) parseRate(d *caddyfile.Dispenser) error {
	var amount, currency, place, name string
	if !d.AllArgs(&amount, &currency, &place, &name) || place != "header" && place != "body" {
		return d.Err("write: rate AMOUNT CURRENCY header NAME, or rate AMOUNT CURRENCY body /json/pointer")
	}
	price, err := money.ParsePrice(amount, currency)
	if err != nil {
		return d.Errf("rate: %v", err)
	}
	rate := Rate{Price: price, Header: name}
	if place == "body" {
		rate = Rate{Price: price, Pointer: jsontext.Pointer(name)}
	}
	m.Rates = append(m.Rates, rate)
	return nil
}

func checkRates(rates []Rate, prices []money.Price) error {
	for _, price := range prices {
		if !slices.ContainsFunc(rates, func(r Rate) bool { return r.Currency == price.Currency }) {
			return fmt.Errorf("there is a price in %s and no rate: add one", price.Currency)
		}
	}
	for _, rate := range rates {
		if err := rate.Validate(); err != nil {
			return err
		}
		if _, priced := money.In(prices, rate.Currency); !priced {
			return fmt.Errorf("there is a rate in %s and no price: add the most that a call can cost", rate.Currency)
		}
		inHeader := rate.Pointer == "" && httpguts.ValidHeaderFieldName(rate.Header)
		inBody := rate.Header == "" && rate.Pointer != "" && rate.Pointer.IsValid()
		if !inHeader && !inBody {
			return fmt.Errorf("rate %s: name a header, or a JSON pointer such as /usage/total_tokens", rate.Price)
		}
	}
	return nil
}

// tariff is a capability's rates, by currency.
type tariff map[string]*rateList

// rateList is the rates in one currency.
type rateList struct {
	rates   []Rate
	reading tally.Options
	// countsTokens says that a rate is for a model's tokens, and countsOutput that one is for nothing but its output.
	countsTokens, countsOutput bool
	// asksForUsage says that a rate is for a count that a streamed completion reports only on request.
	asksForUsage bool
}

var completionCounts = []jsontext.Pointer{"/usage/prompt_tokens", "/usage/completion_tokens", "/usage/total_tokens"}

func newTariff(rates []Rate, prices []money.Price) (tariff, error) {
	if err := checkRates(rates, prices); err != nil {
		return nil, err
	}
	t := tariff{}
	for _, price := range prices {
		t[price.Currency] = newRateList(rates, price.Currency)
	}
	return t, nil
}

func newRateList(rates []Rate, currency string) *rateList {
	list := new(rateList)
	var pointers []jsontext.Pointer
	for _, rate := range rates {
		// A count has one rate, even if the merchant has named both its places: in a body and in an event.
		isOtherPlace := func(earlier Rate) bool { return earlier.unit() == rate.unit() && earlier.Pointer != rate.Pointer }
		if rate.Currency != currency || slices.ContainsFunc(list.rates, isOtherPlace) {
			continue
		}
		list.rates = append(list.rates, rate)
		if rate.Header != "" {
			list.reading.Headers = append(list.reading.Headers, rate.Header)
		} else {
			pointers = append(pointers, rate.Pointer)
		}
		list.countsTokens = list.countsTokens || rate.kind() != tally.Other
		list.countsOutput = list.countsOutput || rate.kind() == tally.Output
		list.asksForUsage = list.asksForUsage || slices.Contains(completionCounts, rate.Pointer)
	}
	list.reading.Watch = tally.NewWatch(pointers...)
	return list
}

// prepare readies a run, and returns how to read its answer and how to price it.
func (l *rateList) prepare(run *pipeline.Run) (tally.Options, bill) {
	reading := l.reading
	body, contentType := run.Request.BackendBody()
	if l.asksForUsage && pipeline.IsJSON(pipeline.MediaType(contentType)) {
		run.Body, reading.HideUsage = llm.AskForUsage(body)
		reading.WholeEvents = reading.HideUsage
	}
	priced := &rateBill{rateList: l}
	if l.countsTokens {
		priced.input, priced.estimates = estimateInput(run.Request.Input.Fields)
	}
	return reading, priced
}

// rateBill prices one call by rates.
type rateBill struct {
	*rateList
	// estimates says that the gateway can stand in for a model's counts, and input is its figure for the request.
	estimates bool
	input     int64
}

// Cost implements bill.
func (b *rateBill) Cost(answer *tally.Tally) (money.Amount, error) {
	counts, _ := b.counts(answer)
	return total(b.rates, counts)
}

// Usage implements bill.
func (b *rateBill) Usage(answer *tally.Tally) *journal.Usage {
	counts, estimated := b.counts(answer)
	usage := &journal.Usage{Counts: map[string]float64{}, Estimated: estimated}
	for i, rate := range b.rates {
		usage.Counts[rate.unit()], _ = strconv.ParseFloat(counts[i], 64) // Cost has read it
	}
	return usage
}

// Overran implements bill. The merchant's input schema is what limits the backend.
func (*rateBill) Overran(*tally.Tally) bool { return false }

// counts returns each rate's count so far, or "" for one that is not known.
func (b *rateBill) counts(answer *tally.Tally) (counts []string, estimated bool) {
	counts = make([]string, len(b.rates))
	// Without any count, a body must at least look like a model's, or nothing says what it was worth.
	isModels := answer.Streamed() || answer.Output().Pieces > 0 || answer.Failed() || !b.countsOutput
	known := !answer.Unreadable() && (answer.Reported() || b.estimates && isModels)
	for i, rate := range b.rates {
		switch {
		case rate.Header != "":
			counts[i] = answer.HeaderCount(rate.Header)
		case known:
			var guessed bool
			counts[i], guessed = b.countInBody(answer, rate)
			estimated = estimated || guessed
		}
	}
	return counts, estimated
}

// countInBody returns what the answer has reported for a rate, and adds the tokens that it has not.
func (b *rateBill) countInBody(answer *tally.Tally, rate Rate) (count string, estimated bool) {
	count, reported := answer.Count(rate.Pointer)
	if !reported {
		count = "0" // backends leave out what they have not used
	}
	var missing int64
	switch kind := rate.kind(); {
	case reported && (kind == tally.Output || kind == tally.Total):
		missing = answer.Unreported().Tokens()
	case reported || !b.standsForKind(answer, rate):
	case kind != tally.Other && kind != tally.Output && !b.estimates:
		return "", false
	case kind == tally.Input:
		missing = b.input
	case kind == tally.Output:
		missing = answer.Output().Tokens()
	case kind == tally.Total:
		missing = b.input + answer.Output().Tokens()
	}
	tokens, err := strconv.ParseUint(count, 10, 62)
	if err != nil || missing == 0 {
		return count, false
	}
	return strconv.FormatUint(tokens+uint64(missing), 10), true
}

// standsForKind reports whether a rate whose count was not reported gets the estimate. A route
// that serves several APIs has a rate for each one's name for the same tokens.
func (b *rateBill) standsForKind(answer *tally.Tally, rate Rate) bool {
	for _, other := range b.rates {
		if _, reported := answer.Count(other.Pointer); reported && other.kind() == rate.kind() {
			return false
		}
	}
	first := slices.IndexFunc(b.rates, func(other Rate) bool { return other.kind() == rate.kind() })
	return b.rates[first].Pointer == rate.Pointer
}

// countSyntax is a decimal that is short enough to keep the arithmetic small.
var countSyntax = regexp.MustCompile(`^\d{1,30}(\.\d{1,30})?$`)

// total prices the counts exactly, rounding down to a billionth.
func total(rates []Rate, counts []string) (money.Amount, error) {
	sum := new(big.Rat)
	for i, rate := range rates {
		if !countSyntax.MatchString(counts[i]) {
			return 0, fmt.Errorf("the backend reported no usage in %s%s", rate.Header, rate.Pointer)
		}
		count, _ := new(big.Rat).SetString(counts[i])
		sum.Add(sum, count.Mul(count, big.NewRat(int64(rate.Amount), 1)))
	}
	whole := new(big.Int).Quo(sum.Num(), sum.Denom())
	if !whole.IsInt64() {
		return money.Max, nil
	}
	return money.Amount(whole.Int64()), nil
}
