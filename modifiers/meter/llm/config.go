package llm

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// DefaultOutput is the most tokens that an answer has when its request sets no limit.
const DefaultOutput = 4096

// Config says which models a capability sells, and at what rates.
type Config struct {
	// Models has an entry for each model in each currency of the capability's price.
	Models []Model `json:"models"`
	// API is chat, responses, embeddings or messages. By default the end of the route says which.
	API string `json:"api,omitempty"`
	// DefaultOutput limits the tokens of an answer whose request sets no limit. The default is 4096.
	DefaultOutput int64 `json:"default_output,omitempty"`
	// LimitField is how a chat completion's limit is sent: max_tokens or max_completion_tokens. The default
	// is the first, since some servers ignore the second, except for those of OpenAI's models that refuse it.
	LimitField string `json:"limit_field,omitempty"`
	// Allow names more fields, and types of tool or content, that a request may have.
	// The gateway cannot tell what they cost, so such a request holds the whole price.
	Allow []string `json:"allow,omitempty"`
}

// Model is one model's rates in one currency, each for a million tokens.
type Model struct {
	// Name is what a request's "model" must be.
	Name     string `json:"name"`
	Currency string `json:"currency"`
	// Input is required, and so is Output unless the capability sells embeddings.
	Input  *money.Amount `json:"input"`
	Output *money.Amount `json:"output,omitempty"`
	// Cached is for input that was read from the backend's cache, and CacheWrite for
	// input that was written to it. Each is Input by default.
	Cached     *money.Amount `json:"cached,omitempty"`
	CacheWrite *money.Amount `json:"cache_write,omitempty"`
	// ImageTokens is the most input tokens that one image can count. Without it, images are refused.
	ImageTokens int64 `json:"image_tokens,omitempty"`
}

// maxTokens is far above any model's limits, and keeps sums of tokens from overflowing.
const maxTokens = 1_000_000_000

// Parse reads the block of:
//
//	meter llm {
//		model          <name> <currency> input <rate> [output <rate>] [cached <rate>] [cache_write <rate>] [image_tokens <count>]
//		api            chat | responses | embeddings | messages
//		default_output <tokens>
//		limit_field    max_tokens | max_completion_tokens
//		allow          <name>...
//	}
func (c *Config) Parse(d *caddyfile.Dispenser) error {
	return settings.Block{
		"model":          settings.Repeated(c.parseModel),
		"api":            settings.Strings(&c.API),
		"default_output": settings.Int(&c.DefaultOutput, 1),
		"limit_field":    settings.Strings(&c.LimitField),
		"allow":          settings.List(&c.Allow),
	}.Parse(d)
}

func (c *Config) parseModel(d *caddyfile.Dispenser) error {
	args := d.RemainingArgs()
	if len(args) < 4 || len(args)%2 != 0 {
		return d.Err("write: model NAME CURRENCY input RATE output RATE, with rates for a million tokens")
	}
	model := Model{Name: args[0], Currency: args[1]}
	var seen []string
	for pair := range slices.Chunk(args[2:], 2) {
		key := pair[0]
		if slices.Contains(seen, key) {
			return d.Errf("model %s: %s is set twice; keep one", model.Name, key)
		}
		seen = append(seen, key)
		if err := model.set(key, pair[1]); err != nil {
			return d.Errf("model %s: %s: %v", model.Name, key, err)
		}
	}
	c.Models = append(c.Models, model)
	return nil
}

func (m *Model) set(key, value string) error {
	if key == "image_tokens" {
		count, err := strconv.ParseInt(value, 10, 64)
		if err != nil || count < 1 {
			return errors.New("write the most tokens that one image can count, such as 1600")
		}
		m.ImageTokens = count
		return nil
	}
	rates := map[string]**money.Amount{"input": &m.Input, "output": &m.Output, "cached": &m.Cached, "cache_write": &m.CacheWrite}
	rate, known := rates[key]
	if !known {
		return errors.New("use input, output, cached, cache_write or image_tokens")
	}
	amount, err := money.ParseAmount(value)
	*rate = &amount
	return err
}

// check finds the mistakes in the settings, for a capability with this API and these prices.
func (c *Config) check(api *api, prices []money.Price) error {
	switch {
	case len(c.Models) == 0:
		return errors.New(`it sells no model: add a line such as "model NAME USDC input 0.10 output 0.40"`)
	case c.DefaultOutput < 0 || c.DefaultOutput > maxTokens:
		return fmt.Errorf("default_output must be from 1 to %d", maxTokens)
	case c.LimitField != "" && !slices.Contains(chat.limits, c.LimitField):
		return fmt.Errorf("limit_field %s: write max_tokens or max_completion_tokens", c.LimitField)
	}
	for _, model := range c.Models {
		if err := c.checkModel(model, api, prices); err != nil {
			return fmt.Errorf("model %s: %w", model.Name, err)
		}
	}
	return nil
}

func (c *Config) checkModel(model Model, api *api, prices []money.Price) error {
	_, priced := money.In(prices, model.Currency)
	switch {
	case model.Name == "":
		return errors.New("it has no name")
	case !priced:
		return fmt.Errorf("it has rates in %s, and there is no such price: add the most that a call can cost", model.Currency)
	case model.Input == nil:
		return errors.New(`add "input RATE"`)
	case model.Output == nil && api.generates():
		return errors.New(`add "output RATE"`)
	case model.ImageTokens < 0 || model.ImageTokens > maxTokens:
		return fmt.Errorf("image_tokens must be from 1 to %d", maxTokens)
	}
	for _, price := range prices {
		lines := 0
		for _, other := range c.Models {
			if other.Name == model.Name && other.Currency == price.Currency {
				lines++
			}
		}
		if lines != 1 {
			return fmt.Errorf("there is a price in %s, so it needs one line of rates in that currency, and has %d", price.Currency, lines)
		}
	}
	return nil
}
