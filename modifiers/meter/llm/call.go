package llm

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/modifiers/meter/tally"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Call is one run of a model.
type Call struct {
	// Body is the request as the backend gets it.
	Body []byte
	// Reading says how to read the answer.
	Reading tally.Options

	api   *api
	order *order
	rates rates
}

// Prepare readies a request that Price has accepted. The currency is the payer's, or empty if nobody pays.
func (m *Meter) Prepare(req *pipeline.Request, currency string) (*Call, error) {
	order, problem := m.readOrder(req)
	if problem != nil {
		return nil, problem
	}
	rates, priced := order.model.ratesIn(currency)
	if !priced && currency != "" {
		return nil, fmt.Errorf("the model %s has no rates in %s any more", order.model.name, currency)
	}
	call := &Call{api: m.api, order: order, rates: rates, Reading: tally.Options{Watch: watch, WholeEvents: true}}

	sent, _ := req.BackendBody()
	// A null is not checked, and a backend that ignores case could read it over a field that was.
	body := slices.DeleteFunc(readObject(sent), func(m member) bool { return m.value.Kind() == 'n' })
	if m.api.generates() {
		for _, name := range m.api.limits {
			body = body.without(name)
		}
		body = body.with(m.limitField(order.model), strconv.AppendInt(nil, order.limit, 10))
	}
	if m.api == chat && body.streams() {
		call.Reading.HideUsage = body.lacksUsage()
		body = body.withUsage()
	}
	call.Body = body.encode()
	return call, nil
}

// Where each count is, in the APIs that have it.
var (
	inputCounts  = []jsontext.Pointer{"/usage/prompt_tokens", "/usage/input_tokens"}
	outputCounts = []jsontext.Pointer{"/usage/completion_tokens", "/usage/output_tokens"}
	totalCounts  = []jsontext.Pointer{"/usage/total_tokens"}
	cachedCounts = []jsontext.Pointer{
		"/usage/prompt_tokens_details/cached_tokens", "/usage/input_tokens_details/cached_tokens",
		"/usage/cache_read_input_tokens",
	}
	cacheWriteCounts = []jsontext.Pointer{
		"/usage/prompt_tokens_details/cache_write_tokens", "/usage/input_tokens_details/cache_write_tokens",
		"/usage/cache_creation_input_tokens",
	}

	watch = tally.NewWatch(slices.Concat(inputCounts, outputCounts, totalCounts, cachedCounts, cacheWriteCounts)...)
)

// count returns the first of these counts that the answer has reported as a number of tokens, or else zero.
func count(answer *tally.Tally, pointers []jsontext.Pointer) int64 {
	for _, pointer := range pointers {
		text, reported := answer.Count(pointer)
		if !reported {
			continue
		}
		if number, err := strconv.ParseFloat(text, 64); err == nil && number >= 0 {
			return int64(math.Min(number, maxTokens))
		}
	}
	return 0
}

// used returns the tokens that the answer has used so far, and whether any of that is the gateway's own estimate.
func (c *Call) used(answer *tally.Tally) (used tokens, estimated bool) {
	input := count(answer, inputCounts)
	total := count(answer, totalCounts)
	if !c.api.generates() {
		input = max(input, total)
	}
	used = tokens{
		input: input, cached: count(answer, cachedCounts), cacheWrite: count(answer, cacheWriteCounts),
		output: count(answer, outputCounts),
	}
	if c.api != messages { // OpenAI counts the cache's tokens within the input, and Anthropic beside it
		used.cached = min(used.cached, input)
		used.cacheWrite = min(used.cacheWrite, input-used.cached)
		used.input -= used.cached + used.cacheWrite
		if input > 0 { // some servers count reasoning in the total alone
			used.output = max(used.output, total-input)
		}
	}

	// No prompt is empty, so a server that reports none has not counted.
	if used.input+used.cached+used.cacheWrite == 0 {
		used.input = c.order.prompt.likelyTokens()
		estimated = true
	}
	unreported := answer.Unreported()
	if used.output == 0 {
		unreported = answer.Output()
	}
	if c.api.generates() && unreported.Pieces > 0 {
		used.output = max(used.output, min(used.output+unreported.Tokens(), c.mostOutput()))
		estimated = true
	}
	return used, estimated
}

func (c *Call) mostOutput() int64 { return c.order.limit * c.order.answers }

var errUnreadable = errors.New("the backend's answer cannot be read as JSON or as a stream of it")

// Cost returns what the answer has cost so far.
func (c *Call) Cost(answer *tally.Tally) (money.Amount, error) {
	if answer.Unreadable() {
		return 0, errUnreadable
	}
	used, _ := c.used(answer)
	return c.rates.cost(used), nil
}

// Usage returns what Cost is for.
func (c *Call) Usage(answer *tally.Tally) *journal.Usage {
	used, estimated := c.used(answer)
	counts := map[string]float64{"input": float64(used.input)}
	if c.api.generates() {
		counts["output"] = float64(used.output)
	}
	if used.cached > 0 {
		counts["cached"] = float64(used.cached)
	}
	if used.cacheWrite > 0 {
		counts["cache_write"] = float64(used.cacheWrite)
	}
	return &journal.Usage{Model: c.order.model.name, Counts: counts, Estimated: estimated}
}

// Overran reports whether the backend is ignoring the limit that it was sent. It goes by both
// measures of the text, since an event may be less than a token, and a token more than four bytes.
func (c *Call) Overran(answer *tally.Tally) bool {
	const slack = 16 // for what a server adds to the model's own tokens
	output := answer.Output()
	return min(output.Pieces, tally.EstimateTokens(output.Bytes)) > c.mostOutput()+c.mostOutput()/4+slack
}
