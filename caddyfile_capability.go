package agentcommerce

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/caddyserver/caddy/v2"
	"github.com/dustin/go-humanize"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/shorthand"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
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
	if err := p.args("ID { … }", &c.ID); err != nil {
		return nil, err
	}
	var short *shortSchema
	err := p.block([]string{"exempt"}, func(key string) (err error) {
		if key == "input" && p.CountRemainingArgs() == 0 {
			short, err = p.shortSchema()
			return err
		}
		return p.capabilityOption(c, key)
	})
	if err == nil && short != nil {
		c.Input, err = short.render(c.Route)
	}
	return c, err
}

func (p parser) capabilityOption(c *Capability, key string) error {
	prose := func(into *string) error {
		err := p.args(`"TEXT"`, into)
		*into = shorthand.Prose(*into)
		return err
	}
	switch key {
	case "name":
		return prose(&c.Name)
	case "description":
		return prose(&c.Description)
	case "route":
		return p.route(&c.Route)
	case "backend":
		return p.route(&c.Backend)
	case "query":
		return p.list("FIELD...", &c.Query)
	case "body_type":
		return p.args("MEDIA_TYPE", &c.BodyType)
	case "input":
		return p.schema(&c.Input, &c.InputFile)
	case "output":
		return p.schema(&c.Output, &c.OutputFile)
	case "authorize":
		return p.args("AUTHORIZER", &c.Authorize)
	case "exempt":
		return p.matchers(&c.ExemptRaw)
	case "charge_on":
		var statuses []string
		err := p.list("STATUS...", &statuses)
		for _, text := range statuses {
			status, err := strconv.Atoi(text)
			if err != nil {
				return p.Errf("charge_on %s: write a status such as 302", text)
			}
			c.ChargeOn = append(c.ChargeOn, status)
		}
		return err
	}
	return p.settingOrGuest(&c.Settings, "modifiers", &c.ModifiersRaw)
}

// settingOrGuest reads what a site and a capability both have, or else a guest
// module of the key's name.
//
//	price           <amount> <currency> | free | granted
//	expose          <channel>...
//	payments        <rail>...
//	flow            authorization | upfront
//	timeout         <duration>
//	idle_timeout    <duration>
//	max_body        <size>
//	keep_results    <duration> | off
//	forward_headers <name>...
//	backend_header  <name> <value>
func (p parser) settingOrGuest(s *Settings, kinds string, guests *caddy.ModuleMap) error {
	duration := func(text string) (int64, error) {
		d, err := caddy.ParseDuration(text)
		return int64(d), err
	}
	key := p.Val()
	switch key {
	case "price":
		return p.price(s)
	case "expose":
		return p.list("CHANNEL...", &s.Expose)
	case "payments":
		return p.list("RAIL...", &s.Payments)
	case "flow":
		return p.args(string(pipeline.Authorization+"|"+pipeline.Upfront), (*string)(&s.Flow))
	case "timeout":
		return parseArg(p, "DURATION, such as 10s", &s.Timeout, duration)
	case "idle_timeout":
		return parseArg(p, "DURATION, such as 1m", &s.IdleTimeout, duration)
	case "keep_results":
		err := parseArg(p, "DURATION|off", &s.KeepResults, duration)
		if p.Val() == "off" && s.KeepResults == 0 {
			s.KeepResults, err = -1, nil
		}
		return err
	case "max_body":
		return parseArg(p, "SIZE, such as 10MB", &s.MaxBody, func(text string) (int64, error) {
			size, err := humanize.ParseBytes(text)
			return int64(size), err //nolint:gosec // an overflow is negative, and refused
		})
	case "forward_headers":
		return p.list("NAME...", &s.ForwardHeaders)
	case "backend_header":
		var name, value string
		if s.BackendHeaders == nil {
			s.BackendHeaders = map[string]string{}
		}
		err := p.args("NAME VALUE", &name, &value)
		s.BackendHeaders[name] = value
		return err
	}
	if _, err := caddy.GetModule(namespace + kinds + "." + key); err != nil {
		return p.Errf("unknown key %q: check its spelling, and that it belongs in this block", key)
	}
	return p.addGuest(kinds, guests)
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

func (p parser) route(into *route.Route) error {
	var method, path string
	err := p.args("METHOD /path", &method, &path)
	if err != nil {
		return err
	}
	if *into, err = route.Parse(method, shorthand.Restore(path)); err != nil {
		return p.WrapErr(err)
	}
	return nil
}

// schema reads inline JSON, or a file that is relative to the Caddyfile.
func (p parser) schema(inline *json.RawMessage, file *string) error {
	key, args := p.Val(), p.RemainingArgs()
	switch {
	case len(args) == 2 && args[0] == "file":
		if *file = args[1]; !filepath.IsAbs(*file) {
			*file = filepath.Join(filepath.Dir(p.File()), *file)
		}
	case len(args) == 1:
		text := []byte(shorthand.Restore(args[0]))
		if _, err := pipeline.ParseJSON(text); err != nil {
			return p.Errf("%s is not valid JSON: %v", key, err)
		}
		*inline = text
	default:
		return p.Errf("write: %[1]s `{JSON Schema}`, in backticks, or %[1]s file PATH", key)
	}
	return nil
}

// shortSchema is the JSON Schema that an input block stands for.
type shortSchema struct {
	Type                 string                   `json:"type"`
	Properties           map[string]shortProperty `json:"properties"`
	Required             []string                 `json:"required,omitempty"`
	AdditionalProperties bool                     `json:"additionalProperties"`
}

type shortProperty struct {
	Type        string `json:"type"`
	Format      string `json:"format,omitempty"`
	Description string `json:"description,omitempty"`
}

func (p parser) shortSchema() (*shortSchema, error) {
	schema := &shortSchema{Type: "object", Properties: map[string]shortProperty{}}
	err := p.block(nil, func(name string) error {
		args := p.RemainingArgs()
		if len(args) > 1 && args[1] == "required" {
			schema.Required, args = append(schema.Required, name), slices.Delete(args, 1, 2)
		}
		_, repeated := schema.Properties[name]
		described := len(args) == 2 && p.Token().Quoted() // or a misspelt "required" would pass
		if repeated || len(args) != 1 && !described || !slices.Contains([]string{"string", "integer", "number", "boolean", "array", "object", "file"}, args[0]) {
			return p.Errf(`write each field once, as: %s string|integer|number|boolean|array|object|file [required] ["description"]`, name)
		}
		property := shortProperty{Type: args[0]}
		if property.Type == "file" {
			property.Type, property.Format = "string", "binary"
		}
		if described {
			property.Description = shorthand.Prose(args[1])
		}
		schema.Properties[name] = property
		return nil
	})
	return schema, err
}

// render adds the route's parameters that the block does not list, as strings.
func (s *shortSchema) render(r route.Route) (json.RawMessage, error) {
	for _, name := range r.Parameters() {
		if _, listed := s.Properties[name]; !listed {
			s.Properties[name] = shortProperty{Type: "string"}
		}
		if !slices.Contains(s.Required, name) {
			s.Required = append(s.Required, name)
		}
	}
	return json.Marshal(s)
}
