package placement

import (
	"encoding/json"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/fileserver"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/backend"
)

// verdict is whether a matcher matches. It is maybe when that depends on who the
// caller is or what they know, which makes it the merchant's own exception.
type verdict int

const (
	no verdict = iota
	maybe
	yes
)

// loadable are the matchers that may be evaluated, and that are harmless to load a second time.
var loadable = []string{"expression", "file", "header", "method", "path", "path_regexp", "vars"}

// upgrading are the headers of a WebSocket, which anyone may add to a plain request. A matcher of any
// other may be meant to choose who pays, as by User-Agent or by a key.
var upgrading = []string{"Connection", "Upgrade"}

// unloaded stands for a matcher that is not loadable.
type unloaded struct {
	name   string
	config json.RawMessage
}

// loadMatchers loads those that it can.
func (l *layout) loadMatchers(raw caddyhttp.RawMatcherSets) (sets caddyhttp.MatcherSets) {
	for _, modules := range raw {
		var set caddyhttp.MatcherSet
		for name, config := range modules {
			var matcher any = unloaded{name, config}
			var negated caddyhttp.RawMatcherSets
			if name == "not" && json.Unmarshal(config, &negated) == nil {
				matcher = &caddyhttp.MatchNot{MatcherSets: l.loadMatchers(negated)}
			} else if slices.Contains(loadable, name) {
				matcher, _ = l.ctx.LoadModuleByID("http.matchers."+name, config) // Caddy will report it
			}
			set = append(set, matcher)
		}
		sets = append(sets, set)
	}
	return sets
}

// evaluate gives each matcher that it cannot evaluate the verdict unknown.
func (sim *simulation) evaluate(sets caddyhttp.MatcherSets, unknown verdict) verdict {
	if len(sets) == 0 {
		return yes
	}
	best := no
	for _, set := range sets {
		worst := yes
		for _, matcher := range set {
			worst = min(worst, sim.evaluateOne(matcher, unknown))
		}
		best = max(best, worst)
	}
	return best
}

func (sim *simulation) evaluateOne(matcher any, unknown verdict) verdict {
	if sim.assumed != nil && !is[*caddyhttp.MatchNot](matcher) && !is[*fileserver.MatchFile](matcher) {
		return sim.assume(matcher)
	}
	switch m := matcher.(type) {
	case *caddyhttp.MatchPath, *caddyhttp.MatchPathRE, *caddyhttp.MatchMethod:
	case *caddyhttp.MatchHeader:
		if satisfying(m) == nil {
			return unknown
		}
	case *caddyhttp.VarsMatcher:
		if len(*m) != 1 || (*m)["{"+backend.CapabilityPlaceholder+"}"] == nil {
			return unknown
		}
	case *caddyhttp.MatchNot:
		return yes - sim.evaluate(m.MatcherSets, yes-unknown)
	case *fileserver.MatchFile:
		return sim.tryFiles(m)
	default:
		return unknown
	}
	return sim.ask(matcher)
}

// ask puts the request to the matcher itself.
func (sim *simulation) ask(matcher any) verdict {
	if matched, _ := matcher.(caddyhttp.RequestMatcherWithError).MatchWithError(sim.request); matched {
		return yes
	}
	return no
}

// tryFiles takes the files that are sold to exist, and the script to which php_fastcgi sends a path with no extension.
func (sim *simulation) tryFiles(m *fileserver.MatchFile) verdict {
	for i, pattern := range m.TryFiles {
		name := "/" + strings.TrimPrefix(sim.replacer().ReplaceAll(pattern, ""), "/")
		isScript := m.SplitPath != nil && i == len(m.TryFiles)-1 && path.Ext(name) == ".php" && path.Ext(sim.request.URL.Path) == ""
		if isScript || sim.files[sim.file(ownRoot(m.Root), name)] {
			sim.replacer().Set("http.matchers.file.relative", name)
			return yes
		}
	}
	return no
}

// satisfying returns headers that match, or nil if it looks at any but the upgrading ones.
func satisfying(m *caddyhttp.MatchHeader) http.Header {
	header := http.Header{}
	for name, values := range *m {
		if !slices.Contains(upgrading, http.CanonicalHeaderKey(name)) {
			return nil
		}
		if len(values) > 0 {
			header.Set(name, strings.Trim(values[0], "*"))
		}
	}
	return header
}

// eachMatcher visits the matchers of the sets, negated ones too.
func eachMatcher(sets caddyhttp.MatcherSets, visit func(any)) {
	for _, matcher := range slices.Concat(sets...) {
		if not, ok := matcher.(*caddyhttp.MatchNot); ok {
			eachMatcher(not.MatcherSets, visit)
		} else {
			visit(matcher)
		}
	}
}

func dependsOnPath(sets caddyhttp.MatcherSets) (depends bool) {
	eachMatcher(sets, func(m any) { depends = depends || is[*caddyhttp.MatchPath](m) || is[*caddyhttp.MatchPathRE](m) })
	return depends
}
