package placement

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/caddyauth"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

// impartial are the handlers that may answer a request themselves, and that are
// known not to ask who the caller is. Any other is taken for authentication.
var impartial = []string{"acme_server", "cache", "metrics", "rate_limit", "replace_response"}

// newGuard describes a handler, which may or may not have been provisioned.
func newGuard(name string, handler any) guard {
	if slices.Contains(impartial, name) {
		return guard{}
	}
	g := guard{name: "the handler " + name, policy: name + string(caddyconfig.JSON(handler, nil))}
	auth, ok := handler.(*caddyauth.Authentication)
	if !ok {
		return g
	}
	if auth.ProvidersRaw["http_basic"] != nil || auth.Providers["http_basic"] != nil {
		g.name = "basic_auth"
	}
	// Provisioning moves providers and accounts to fields that JSON leaves out.
	for _, provider := range slices.Sorted(maps.Keys(auth.Providers)) {
		g.policy += provider + string(caddyconfig.JSON(auth.Providers[provider], nil))
		if basic, ok := auth.Providers[provider].(*caddyauth.HTTPBasicAuth); ok {
			g.policy += fmt.Sprint(basic.Accounts)
		}
	}
	return g
}

// forwardAuth describes a proxy that asks another server whether a request may go on.
func forwardAuth(h *reverseproxy.Handler) guard {
	question := caddyconfig.JSON([]any{h.Upstreams, h.Rewrite, h.Headers}, nil)
	return guard{name: "forward_auth", policy: string(question)}
}

func isDenial(status caddyhttp.WeakString) bool {
	return status == "401" || status == "403" || status == "404" || status == "451"
}

// identityName finds a test of the caller's address or credentials in a matcher's name and settings.
var identityName = regexp.MustCompile(`(?i)remote_ip|client_ip|request\.remote|tls\.client|http\.auth\.|` +
	`cookie|authorization|key|token|secret`)

// testsIdentity reports whether the matchers ask who the caller is, and not merely what it accepts.
func testsIdentity(sets caddyhttp.MatcherSets) bool {
	found := false
	eachMatcher(sets, func(matcher any) {
		name, config := identify(matcher)
		if subjectsOf(name, config)&caller != 0 && identityName.MatchString(name+config) {
			found = true
		}
	})
	return found
}

// markDenials takes every fixed answer for a denial, whatever its status: a
// redirect to a login page keeps a caller out as well as a 403 does.
func markDenials(steps []step) {
	for i, s := range steps {
		if answer, ok := s.(stop); ok && answer.answers {
			answer.denies = true
			steps[i] = answer
		}
	}
}

// authenticates reports whether a step may keep a caller out.
func authenticates(s step) bool {
	switch s := s.(type) {
	case guard:
		return s.name != ""
	case stop:
		return s.denies
	}
	return false
}
