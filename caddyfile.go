package agentcommerce

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/shorthand"
)

const directive = "agent_commerce"

func init() {
	httpcaddyfile.RegisterDirective(directive, parseDirective)
	// After authentication and rewrites; before handle, reverse_proxy and file_server.
	httpcaddyfile.RegisterDirectiveOrder(directive, httpcaddyfile.Before, "invoke")
}

// parseDirective reads the directive. It takes no matcher, since whatever a
// matcher missed would reach the backend unpaid.
//
//	agent_commerce {
//		site          <name>
//		merchant      <name>
//		public_url    <url>
//		max_in_flight <count>
//		journal       <store> ...
//		pass          <matcher>...
//		exempt        <matcher>...
//		rail          <name> { ... }
//		adapter       <name> { ... }
//		authorizer    <name> { ... }
//		capability    <id> { ... }
//		<setting>     ...
//		<service>     ...
//	}
func parseDirective(helper httpcaddyfile.Helper) ([]httpcaddyfile.ConfigValue, error) {
	p := parser{helper}
	p.Next()
	if p.NextArg() {
		return nil, p.Err(`agent_commerce takes no matcher, which would leave the rest of the API open: use "pass" inside the block`)
	}
	h := new(Handler)
	err := p.block([]string{"pass", "exempt", "rail", "adapter", "authorizer", "capability"}, func(key string) error { return p.siteOption(h, key) })
	if err != nil {
		return nil, err
	}
	if h.Site == "" {
		h.Site = p.siteName(h.PublicURL)
	}
	return p.NewRoute(nil, h), nil
}

func (p parser) siteOption(h *Handler, key string) (err error) {
	switch key {
	case "site":
		return p.args("NAME", &h.Site)
	case "merchant":
		err = p.args(`"NAME"`, &h.Merchant)
		h.Merchant = shorthand.Prose(h.Merchant)
		return err
	case "public_url":
		return p.args("URL", &h.PublicURL)
	case "max_in_flight":
		return parseArg(p, "COUNT", &h.MaxInFlight, func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) })
	case "pass":
		return p.matchers(&h.PassRaw)
	case "exempt":
		return p.matchers(&h.ExemptRaw)
	case "journal":
		h.JournalRaw, err = p.inlineGuest("store")
		return err
	case "rail":
		rail, err := p.inlineGuest("rail")
		h.RailsRaw = append(h.RailsRaw, rail)
		return err
	case "adapter":
		return p.namedGuest(&h.AdaptersRaw)
	case "authorizer":
		return p.namedGuest(&h.AuthorizersRaw)
	case "capability":
		c, err := p.capability()
		h.Capabilities = append(h.Capabilities, c)
		return err
	}
	return p.settingOrGuest(&h.Settings, "services", &h.ServicesRaw)
}

// guest reads the module whose name is the current token.
func (p parser) guest(kinds string) (caddyfile.Unmarshaler, error) {
	id := namespace + kinds + "." + p.Val()
	if _, err := caddy.GetModule(id); err != nil {
		return nil, p.Errf("%q is not among this build's %s: %s", p.Val(), kinds, available(kinds))
	}
	return caddyfile.UnmarshalModule(p.Dispenser, id)
}

// guestName moves from a keyword such as "rail" to the name after it.
func (p parser) guestName() (kinds, name string, err error) {
	kinds = p.Val() + "s"
	if !p.NextArg() {
		return "", "", p.Errf("%s needs a name: one of %s", p.Val(), available(kinds))
	}
	return kinds, p.Val(), nil
}

func (p parser) inlineGuest(key string) (json.RawMessage, error) {
	kinds, name, err := p.guestName()
	if err != nil {
		return nil, err
	}
	module, err := p.guest(kinds)
	if err != nil {
		return nil, err
	}
	return caddyconfig.JSONModuleObject(module, key, name, nil), nil
}

func (p parser) namedGuest(into *caddy.ModuleMap) error {
	kinds, _, err := p.guestName()
	if err != nil {
		return err
	}
	return p.addGuest(kinds, into)
}

func (p parser) addGuest(kinds string, into *caddy.ModuleMap) error {
	name := p.Val()
	if _, taken := (*into)[name]; taken {
		return p.Errf("%s is configured twice: merge the two", name)
	}
	module, err := p.guest(kinds)
	if err != nil {
		return err
	}
	if *into == nil {
		*into = caddy.ModuleMap{}
	}
	(*into)[name] = caddyconfig.JSON(module, nil)
	return nil
}

func (p parser) matchers(into *caddyhttp.RawMatcherSets) error {
	key := p.Val()
	if p.CountRemainingArgs() == 0 {
		return p.Errf("write: %s MATCHER, where MATCHER is @name, /path or *", key)
	}
	for p.CountRemainingArgs() > 0 {
		set, isMatcher, err := p.MatcherToken()
		if err != nil {
			return p.WrapErr(err)
		}
		if !isMatcher {
			return p.Errf("%s %s: write @name, /path or *", key, p.Val())
		}
		if set == nil {
			set = caddy.ModuleMap{} // * is the empty set, which matches everything
		}
		*into = append(*into, set)
	}
	return nil
}

// siteName is the host name that buyers see. It leaves the port out, so that a
// site keeps its records when it moves, unless an earlier block has that name.
func (p parser) siteName(publicURL string) string {
	// Caddy does not tell a directive which site block it is in.
	keys := reflect.ValueOf(p.Helper).FieldByName("parentBlock").FieldByName("Keys")
	var address httpcaddyfile.Address
	if keys.Len() > 0 {
		address, _ = httpcaddyfile.ParseAddress(keys.Index(0).FieldByName("Text").String()) // Caddy reports a bad one
	}
	host := address.Normalize().Host
	if public, err := parsePublicURL(publicURL); err == nil {
		host = public.Hostname()
	}

	host = cmp.Or(host, defaultSite)
	name := host
	for n := 1; p.State[directive+" "+name] != nil; n++ {
		if name = fmt.Sprintf("%s-%d", host, n); n == 1 && address.Port != "" {
			name = host + ":" + address.Port
		}
	}
	p.State[directive+" "+name] = true
	return name
}
