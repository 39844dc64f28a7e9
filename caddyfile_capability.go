package agentcommerce

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/shorthand"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// capability reads:
//
//	capability <id> {
//		name        <text>
//		description <text>
//		route       <method> <path>
//		backend     <method> <path>
//		query       <field>...
//		body_type   <media type>
//		input       <json> | file <path> | { <field> <type> [required] [<description>] }
//		output      <json> | file <path>
//		charge_on   <status>...
//		authorize   <authorizer>
//		exempt      <matcher>...
//		<setting>   ...
//		<modifier>  ...
//	}
func (p parser) capability() (*Capability, error) {
	c := &Capability{Source: fmt.Sprintf("%s:%d", p.File(), p.Line())}
	if err := settings.Args(p.Dispenser, &c.ID); err != nil {
		return nil, err
	}
	var short *shortSchema
	var statuses []string
	block := p.shared(&c.Settings, "modifiers", &c.ModifiersRaw)
	maps.Copy(block, settings.Block{
		"name":        prose(&c.Name),
		"description": prose(&c.Description),
		"route":       routeSetting(&c.Route),
		"backend":     routeSetting(&c.Backend),
		"query":       settings.List(&c.Query),
		"body_type":   settings.Strings(&c.BodyType),
		"charge_on":   settings.List(&statuses),
		"authorize":   settings.Strings(&c.Authorize),
		"exempt":      p.matchers(&c.ExemptRaw),
		"output":      settings.Once(func(d *caddyfile.Dispenser) error { return parseSchema(d, &c.Output, &c.OutputFile) }),
		"input": settings.Once(func(d *caddyfile.Dispenser) (err error) {
			if d.CountRemainingArgs() > 0 {
				return parseSchema(d, &c.Input, &c.InputFile)
			}
			short, err = parseShortSchema(d)
			return err
		}),
	})
	err := block.Parse(p.Dispenser)
	if err == nil && short != nil {
		c.Input, err = short.render(c.Route)
	}
	for _, text := range statuses {
		status, err := strconv.Atoi(text)
		if err != nil {
			return nil, p.Errf("charge_on %s: write a status such as 302", text)
		}
		c.ChargeOn = append(c.ChargeOn, status)
	}
	return c, err
}

// shared returns the keys that a site and a capability both have, and one for
// each guest module of a kind.
//
//	price           <amount> <currency> | free | granted
//	expose          <channel>...
//	payments        <rail>...
//	flow            authorization | upfront | deferred
//	exposure        <amount> <currency>
//	timeout         <duration>
//	idle_timeout    <duration>
//	max_body        <size>
//	keep_results    <duration> | off
//	forward_headers <name>...
//	ignore_cookies  <name>...
//	backend_header  <name> <value>
func (p parser) shared(s *Settings, kinds string, guests *caddy.ModuleMap) settings.Block {
	block := settings.Block{
		"price":           settings.Repeated(func(*caddyfile.Dispenser) error { return p.price(s) }),
		"expose":          settings.List(&s.Expose),
		"payments":        settings.List(&s.Payments),
		"flow":            settings.Strings((*string)(&s.Flow)),
		"exposure":        amounts(&s.Exposure),
		"timeout":         settings.Duration(&s.Timeout),
		"idle_timeout":    settings.Duration(&s.IdleTimeout),
		"forward_headers": settings.List(&s.ForwardHeaders),
		"ignore_cookies":  settings.List(&s.IgnoreCookies),
		"keep_results": settings.Value("off, or a duration such as 24h", func(text string) bool {
			keep, err := caddy.ParseDuration(text)
			if s.KeepResults = caddy.Duration(keep); text == "off" {
				s.KeepResults = -1
			}
			return text == "off" || err == nil && keep > 0
		}),
		"max_body": settings.Size(&s.MaxBody),
		"backend_header": settings.Repeated(func(d *caddyfile.Dispenser) error {
			var name, value string
			if err := settings.Args(d, &name, &value); err != nil {
				return err
			}
			if name = http.CanonicalHeaderKey(name); s.BackendHeaders[name] != "" {
				return d.Errf("backend_header %s is set twice; keep one", name)
			}
			if s.BackendHeaders == nil {
				s.BackendHeaders = map[string]string{}
			}
			s.BackendHeaders[name] = value
			return nil
		}),
	}
	for _, name := range p.guestKeys[kinds] {
		block[name] = p.guestSetting(kinds, name, guests)
	}
	return block
}

func (p parser) price(s *Settings) error {
	args := p.RemainingArgs()
	if slices.Equal(args, []string{"free"}) {
		s.Free = true
		return nil
	}
	if slices.Equal(args, []string{"granted"}) {
		s.Granted = true
		return nil
	}
	if len(args) != 2 {
		return p.Err(`write: price AMOUNT CURRENCY, such as "price 0.08 USDC", or "price free"`)
	}
	price, err := money.ParsePrice(args[0], args[1])
	if err != nil {
		return p.Errf("price: %v", err)
	}
	s.Prices = append(s.Prices, price)
	return nil
}

// amounts is a setting that is given once for each currency.
func amounts(into *[]money.Price) settings.Setting {
	return settings.Repeated(func(d *caddyfile.Dispenser) error {
		key, args := d.Val(), d.RemainingArgs()
		if len(args) != 2 {
			return d.Errf(`write: %[1]s AMOUNT CURRENCY, such as "%[1]s 5.00 USDC"`, key)
		}
		price, err := money.ParsePrice(args[0], args[1])
		if err != nil {
			return d.Errf("%s: %v", key, err)
		}
		*into = append(*into, price)
		return nil
	})
}

func routeSetting(into *route.Route) settings.Setting {
	return settings.Once(func(d *caddyfile.Dispenser) (err error) {
		key, args := d.Val(), d.RemainingArgs()
		if len(args) != 2 {
			return d.Errf("write: %s METHOD /path", key)
		}
		if *into, err = route.Parse(args[0], shorthand.Restore(args[1])); err != nil {
			return d.WrapErr(err)
		}
		return nil
	})
}
