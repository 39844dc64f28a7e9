package placement

import (
	"maps"
	"net/http"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
)

// clues are what a site's rewrites and matchers suggest about the calls that
// could end at a given path. They are guesses; following a call decides.
type clues struct {
	// prefixes may be taken off a path, and aliases may be replaced whole.
	prefixes, aliases []string
	// rewrites make a new path from the old, other than by taking off a prefix.
	rewrites []*rewrite.Rewrite
	headers  []http.Header
	// folders are the roots that files are served from.
	folders []string
}

func (l *layout) clues() *clues {
	c := &clues{prefixes: []string{""}, headers: []http.Header{nil}, folders: []string{absolute("")}}
	for _, s := range l.steps {
		switch s := s.(type) {
		case *block:
			c.addBlock(s)
		case root:
			c.folders = append(c.folders, absolute(string(s)))
		case *server:
			c.folders = append(c.folders, absolute(s.root))
		}
		if r := rewriteOf(s); r != nil {
			c.addRewrite(r)
		}
	}
	slices.Sort(c.prefixes)
	c.prefixes = slices.Compact(c.prefixes)
	return c
}

func (c *clues) addBlock(b *block) {
	header := http.Header{}
	eachMatcher(b.matchers, func(matcher any) {
		switch m := matcher.(type) {
		case *caddyhttp.MatchHeader:
			maps.Copy(header, satisfying(m))
		case *caddyhttp.MatchPathRE:
			if b.rewrites {
				c.addPattern(m.Pattern)
			}
		case *caddyhttp.MatchPath:
			for _, pattern := range *m {
				if prefix, _, wild := strings.Cut(pattern, "*"); b.rewrites {
					c.aliases = append(c.aliases, prefix)
					if wild {
						c.addPrefix(prefix)
					}
				}
			}
		}
	})
	if len(header) > 0 && (b.serves || b.rewrites) {
		c.headers = append(c.headers, header)
	}
}

func (c *clues) addRewrite(r *rewrite.Rewrite) {
	c.addPrefix(r.StripPathPrefix)
	for _, replacement := range r.PathRegexp {
		c.addPattern(replacement.Find)
	}
	if strings.Contains(r.URI, "{") || r.StripPathSuffix != "" || r.URISubstring != nil || r.PathRegexp != nil {
		c.rewrites = append(c.rewrites, r)
	}
}

func (c *clues) addPattern(pattern string) {
	if re, err := regexp.Compile(strings.TrimPrefix(pattern, "^")); err == nil {
		prefix, _ := re.LiteralPrefix()
		c.addPrefix(prefix)
		c.aliases = append(c.aliases, path.Join("/", prefix))
	}
}

func (c *clues) addPrefix(prefix string) {
	c.prefixes = append(c.prefixes, strings.TrimSuffix(path.Join("/", prefix), "/"))
}

// names returns the paths that the file has in each folder that holds it.
func (c *clues) names(file string) (paths []string) {
	for _, folder := range c.folders {
		if name, err := filepath.Rel(folder, file); err == nil && filepath.IsLocal(name) {
			paths = append(paths, (&url.URL{Path: path.Join("/", filepath.ToSlash(name))}).EscapedPath())
		}
	}
	return paths
}

// paths returns those that might be rewritten to one of the given paths, or are one.
func (c *clues) paths(ends ...string) (paths []string) {
	var tails []string
	for _, end := range ends {
		tails = append(tails, end, strings.TrimSuffix(end, "/")+"/")
		if c.rewrites == nil {
			continue
		}
		// A rewrite may have added the first segments, or the extension.
		for i := range len(end) {
			if end[i] == '/' {
				tails = append(tails, end[i:], strings.TrimSuffix(end[i:], path.Ext(end)))
			}
		}
		for _, r := range c.rewrites {
			if r.StripPathSuffix != "" {
				tails = append(tails, end+r.StripPathSuffix)
			}
			for _, replacement := range r.URISubstring {
				tails = append(tails, strings.Replace(end, replacement.Replace, replacement.Find, 1))
			}
		}
	}
	slices.Sort(tails)
	tails = slices.Compact(tails)
	for _, prefix := range c.prefixes {
		for _, tail := range tails {
			paths = append(paths, prefix+tail)
		}
	}
	return paths
}
