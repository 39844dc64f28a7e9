package agentcommerce

import (
	"slices"

	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
)

// parser reads the directive's tokens strictly: nothing is ignored, and each
// error says where it is and what to write instead.
type parser struct{ httpcaddyfile.Helper }

// block calls option for each key in the block that follows. A key may be given
// once, unless it is repeatable or a setting that adds up.
func (p parser) block(repeatable []string, option func(key string) error) error {
	repeatable = append(repeatable, "price", "forward_headers", "backend_header")
	seen := map[string]bool{}
	for nesting := p.Nesting(); p.NextBlock(nesting); {
		key := p.Val()
		if seen[key] && !slices.Contains(repeatable, key) {
			return p.Errf("%s is given twice: keep one", key)
		}
		seen[key] = true
		if err := option(key); err != nil {
			return err
		}
	}
	return nil
}

// args reads exactly the arguments that usage describes.
func (p parser) args(usage string, targets ...*string) error {
	key := p.Val()
	if !p.AllArgs(targets...) {
		return p.Errf("write: %s %s", key, usage)
	}
	return nil
}

// list appends one or more arguments.
func (p parser) list(usage string, into *[]string) error {
	key := p.Val()
	values := p.RemainingArgs()
	if len(values) == 0 {
		return p.Errf("write: %s %s", key, usage)
	}
	*into = append(*into, values...)
	return nil
}

// parseArg reads one argument, which must parse to a value above zero.
func parseArg[T ~int64](p parser, usage string, into *T, parse func(string) (int64, error)) error {
	key, text := p.Val(), ""
	if err := p.args(usage, &text); err != nil {
		return err
	}
	value, err := parse(text)
	if err != nil || value <= 0 {
		return p.Errf("%[1]s %[2]s: write %[1]s %[3]s, above zero", key, text, usage)
	}
	*into = T(value)
	return nil
}
