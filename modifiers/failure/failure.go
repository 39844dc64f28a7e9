// Package failure lets a merchant say what a failed answer looks like when its status is one of success.
package failure

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/http/httpguts"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func init() { caddy.RegisterModule(Modifier{}) }

// Modifier declines the charge for an answer that any of its rules matches. The buyer still gets that answer.
type Modifier struct {
	// GraphQL matches an answer that has errors and no data.
	GraphQL bool `json:"graphql,omitempty"`
	// Rules match answers by a header, or by a value in a JSON body.
	Rules []Rule `json:"rules,omitempty"`
}

// Rule has either Header or Pointer.
type Rule struct {
	// Header names one of the answer's headers or trailers.
	Header string `json:"header,omitempty"`
	// Pointer is a JSON pointer into the answer's body.
	Pointer jsontext.Pointer `json:"pointer,omitempty"`
	// Values are those that mean failure. Without any, a header matches if it is not empty,
	// and a JSON value unless it is null, false, 0, "", [] or {}.
	Values []string `json:"values,omitempty"`
}

// CaddyModule implements caddy.Module.
func (Modifier) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  "http.agent_commerce.modifiers.failure",
		New: func() caddy.Module { return new(Modifier) },
	}
}

// UnmarshalCaddyfile reads:
//
//	failure {
//		graphql
//		header <name> [<value>...]
//		body   <json pointer> [<value>...]
//	}
func (m *Modifier) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return settings.Block{
		"graphql": settings.Flag(&m.GraphQL),
		"header":  settings.Repeated(m.parseHeader),
		"body":    settings.Repeated(m.parseBody),
	}.ParseModule(d)
}

func (m *Modifier) parseHeader(d *caddyfile.Dispenser) error {
	if !d.NextArg() {
		return d.Err("write: header NAME, or header NAME VALUE…")
	}
	name := d.Val()
	m.Rules = append(m.Rules, Rule{Header: name, Values: d.RemainingArgs()})
	return nil
}

func (m *Modifier) parseBody(d *caddyfile.Dispenser) error {
	if !d.NextArg() {
		return d.Err("write: body /json/pointer, or body /json/pointer VALUE…")
	}
	pointer := jsontext.Pointer(d.Val())
	m.Rules = append(m.Rules, Rule{Pointer: pointer, Values: d.RemainingArgs()})
	return nil
}

// Modify implements pipeline.Modifier.
func (m *Modifier) Modify(_ *pipeline.Pipeline, c *pipeline.Capability) error {
	if !m.GraphQL && len(m.Rules) == 0 {
		return errors.New(`it has no rule: add "graphql", "header NAME" or "body /json/pointer" to its block`)
	}
	for _, rule := range m.Rules {
		inHeader := rule.Pointer == "" && httpguts.ValidHeaderFieldName(rule.Header)
		inBody := rule.Header == "" && rule.Pointer != "" && rule.Pointer.IsValid()
		if !inHeader && !inBody {
			return fmt.Errorf("%s%s: name a header, or a JSON pointer such as /error", rule.Header, rule.Pointer)
		}
	}
	c.FailureRules = append(c.FailureRules, m)
	return nil
}

// Failed implements pipeline.FailureRule.
func (m *Modifier) Failed(result *pipeline.Result) bool {
	body := jsontext.Value(bytes.TrimPrefix(result.Body, []byte("\uFEFF")))
	if m.GraphQL && failedGraphQL(body) {
		return true
	}
	return slices.ContainsFunc(m.Rules, func(rule Rule) bool {
		if rule.Header != "" {
			return slices.ContainsFunc(result.Field(rule.Header), rule.matchesHeader)
		}
		return rule.matchesJSON(find(body, rule.Pointer))
	})
}

func (r Rule) matchesHeader(value string) bool {
	if r.Values == nil {
		return value != ""
	}
	return slices.ContainsFunc(r.Values, func(failed string) bool { return strings.EqualFold(failed, value) })
}

func (r Rule) matchesJSON(value jsontext.Value) bool {
	if r.Values == nil {
		return !isBlank(value)
	}
	return value != nil && slices.Contains(r.Values, text(value))
}

// Interface guards.
var (
	_ pipeline.Modifier     = (*Modifier)(nil)
	_ pipeline.FailureRule  = (*Modifier)(nil)
	_ caddyfile.Unmarshaler = (*Modifier)(nil)
)
