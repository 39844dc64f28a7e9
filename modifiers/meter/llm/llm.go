// Package llm sells a language model by the token, through OpenAI's APIs or Anthropic's. It bounds
// what a request can make the backend do, holds what that would cost, and prices what it did.
package llm

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Meter is one capability's.
type Meter struct {
	config     Config
	api        *api
	capability *pipeline.Capability
	// models are in the order in which they were listed.
	models []*model
}

// model is one that is for sale.
type model struct {
	name        string
	imageTokens int64
	// rates has an entry for each currency.
	rates []rates
}

// ratesIn returns the model's rates in one of the capability's currencies.
func (m *model) ratesIn(currency string) (rates, bool) {
	for _, r := range m.rates {
		if r.Currency == currency {
			return r, true
		}
	}
	return rates{}, false
}

// New makes the meter of a capability that has a price, and has it price and explain the capability's calls.
func New(config Config, p *pipeline.Pipeline, c *pipeline.Capability) (*Meter, error) {
	api, err := apiOf(config.API, c)
	if err != nil {
		return nil, err
	}
	if !c.HasBody() || !pipeline.IsJSON(c.BodyType) {
		return nil, errors.New("a model is called with a JSON body: write POST, and no body_type")
	}
	if err := config.check(api, c.Prices); err != nil {
		return nil, err
	}
	config.DefaultOutput = cmp.Or(config.DefaultOutput, DefaultOutput)

	m := &Meter{config: config, api: api, capability: c}
	for _, line := range config.Models {
		listed := m.model(line.Name)
		if listed == nil {
			listed = &model{name: line.Name}
			m.models = append(m.models, listed)
		}
		listed.rates = append(listed.rates, line.rates())
		listed.imageTokens = max(listed.imageTokens, line.ImageTokens)
	}

	c.Pricer = m
	c.Explainer = m
	if api == messages {
		c.ForwardHeaders = append(c.ForwardHeaders, "Anthropic-Version")
	}
	return m, p.Bind(m)
}

func apiOf(name string, c *pipeline.Capability) (*api, error) {
	const names = "chat, responses, embeddings or messages"
	if name != "" {
		if named := findAPI(func(a *api) bool { return a.name == name }); named != nil {
			return named, nil
		}
		return nil, fmt.Errorf("api %s: write %s", name, names)
	}
	for _, path := range []string{c.Backend.Path, c.Route.Path} {
		if served := findAPI(func(a *api) bool { return strings.HasSuffix(path, a.path) }); served != nil {
			return served, nil
		}
	}
	return nil, fmt.Errorf(`the path %s does not say which API it is: add "api" with one of %s`, c.Backend.Path, names)
}

func (m *Meter) model(name string) *model {
	if i := slices.IndexFunc(m.models, func(listed *model) bool { return listed.name == name }); i >= 0 {
		return m.models[i]
	}
	return nil
}

// Price implements pipeline.Pricer. A call's price is the most that it can cost.
func (m *Meter) Price(req *pipeline.Request) ([]money.Price, *pipeline.Problem) {
	order, problem := m.readOrder(req)
	if problem != nil {
		return nil, problem
	}
	if order.prompt.unbounded {
		return m.capability.Prices, nil
	}
	most := tokens{input: order.prompt.mostTokens(), output: order.limit * order.answers}
	holds := slices.Clone(m.capability.Prices)
	for i, price := range holds {
		rates, _ := order.model.ratesIn(price.Currency) // New has checked that it has them
		holds[i].Amount = rates.hold(most, price.Amount)
	}
	return holds, nil
}

// refusesMaxTokens matches OpenAI's reasoning models.
var refusesMaxTokens = regexp.MustCompile(`^(o\d|gpt-[5-9])`)

// limitField is the name under which the backend gets the limit. The buyer's own choice
// does not count, since they could choose the one that the backend ignores.
func (m *Meter) limitField(model *model) string {
	switch {
	case m.api != chat:
		return m.api.limits[0]
	case m.config.LimitField != "":
		return m.config.LimitField
	case refusesMaxTokens.MatchString(model.name):
		return "max_completion_tokens"
	}
	return "max_tokens"
}

// Interface guards.
var (
	_ pipeline.Pricer    = (*Meter)(nil)
	_ pipeline.Explainer = (*Meter)(nil)
	_ pipeline.Mounter   = (*Meter)(nil)
)
