package placement

import (
	"regexp"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// identify returns a matcher's module name and its settings.
func identify(matcher any) (name, config string) {
	switch m := matcher.(type) {
	case unloaded:
		return m.name, string(m.config)
	case *caddyhttp.MatchExpression:
		return "expression", m.Expr
	}
	return caddy.GetModuleName(matcher), string(caddyconfig.JSON(matcher, nil))
}

// subjects is the set of things that a matcher reads.
type subjects int

const (
	address subjects = 1 << iota // the path and the method
	caller                       // what is the same whichever path a caller asks for
	anythingElse
)

var (
	placeholder = regexp.MustCompile(`\{([a-zA-Z][\w.-]+)\}`)
	// variable finds a key of a vars matcher that is no placeholder.
	variable = regexp.MustCompile(`^\{"[^{]|[\]}],\s*"[^{]`)
	// inExpression finds the request itself, and the matchers that an expression calls.
	inExpression = regexp.MustCompile(`\b(req)\b|` +
		`\b(path|path_regexp|method|header|header_regexp|host|protocol|remote_ip|client_ip|query|file|vars|vars_regexp)\(`)

	addressName = regexp.MustCompile(`^(path|path_regexp|method|http\.request\.((orig_)?method|(orig_)?uri(\.path.*)?))$`)
	callerName  = regexp.MustCompile(`^(header|header_regexp|host|protocol|remote_ip|client_ip|tls|` +
		`http\.vars\.client_ip|http\.auth\..*|http\.request\.(header|cookie|host|remote|local|tls|scheme|port|proto).*)$`)
)

func subjectsOf(name, config string) subjects {
	var names []string
	for _, found := range placeholder.FindAllStringSubmatch(config, -1) {
		names = append(names, found[1])
	}
	switch name {
	case "expression":
		for _, found := range inExpression.FindAllStringSubmatch(config, -1) {
			names = append(names, found[1]+found[2])
		}
	case "vars", "vars_regexp":
		if variable.MatchString(config) {
			names = append(names, name)
		}
	default:
		names = append(names, name)
	}

	var reads subjects
	for _, name := range names {
		switch {
		case strings.HasPrefix(name, "env."): // which is the same in every request
		case addressName.MatchString(name):
			reads |= address
		case callerName.MatchString(name):
			reads |= caller
		default:
			reads |= anythingElse
		}
	}
	return reads
}
