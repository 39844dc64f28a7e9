package placement

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/backend"
)

// call is a request with no payment and no credential.
type call struct {
	method, path string
	header       http.Header
}

func (c call) String() string {
	text := c.method + " " + c.path
	if len(c.header) > 0 {
		text += " with " + strings.Join(slices.Sorted(maps.Keys(c.header)), " and ") + " set"
	}
	return text
}

// simulation follows a call through a layout, without running any handler.
type simulation struct {
	*layout
	// files are those that a file matcher finds.
	files map[string]bool

	call        call
	request     *http.Request
	groups      []string
	root        string
	credentials credentials
	arrivals    []arrival

	exploration
}

func (l *layout) simulate(c call, files map[string]bool) *simulation {
	sim := &simulation{layout: l, files: files}
	sim.begin(c)
	return sim
}

// begin makes a new request, as Caddy does for a buyer and the gateway for a backend call.
func (sim *simulation) begin(c call) {
	path, _ := url.PathUnescape(c.path)
	r := &http.Request{Method: c.method, URL: &url.URL{Path: path, RawPath: c.path}, RequestURI: c.path, Header: c.header}
	sim.call = c
	sim.groups = nil
	sim.request = backend.PrepareUnserved(context.Background(), r, caddy.NewReplacer(), nil, sim.site.Server)
}

func (sim *simulation) replacer() *caddy.Replacer {
	return sim.request.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
}

// A walk says which of the routes that it matches a simulation takes.
type walk int

const (
	// asStranger takes those that anyone would, and gives up where only some callers would get further.
	asStranger walk = iota
	// toGateway leaves out those that answer in place of the gateway.
	toGateway
	// asGateway is for a paid call, which nothing refuses.
	asGateway
)

// run goes from one step until the request is answered, and reports whether it is at the gateway.
func (sim *simulation) run(from int, how walk) (atGateway bool) {
	// Before this step, the request is in a route that the gateway's requests need not take.
	aside := 0
	end := len(sim.steps)
	// A paid call that may have been answered is not followed out of the gateway's block.
	mayAnswer := func(i int) {
		if how == asGateway {
			end = min(end, sim.enclosure(i))
		}
	}
	for i := from; i < end; i++ {
		guarded := how == asStranger && (i < aside || i > sim.gateway && from == 0)
		switch s := sim.steps[i].(type) {
		case *block:
			switch v := sim.enters(s, how); {
			case v == yes && s.detour():
				aside = max(aside, s.end)
			case v == maybe && how == asStranger && (s.serves || s.refuses) && (guarded || dependsOnPath(s.matchers)):
				return false
			case v != yes:
				if v == maybe && s.serves {
					mayAnswer(i)
				}
				i = s.end - 1
			}
		case *rewrite.Rewrite:
			s.Rewrite(sim.request, sim.replacer())
		case root:
			sim.root = string(s)
		case credentials:
			sim.credentials = append(sim.credentials, s...)
		case *server:
			if sim.arrive(s); !s.passesOn {
				return false
			}
		case guard:
			if guarded {
				return false
			}
			mayAnswer(i)
		case stop:
			return i == sim.gateway
		}
	}
	return false
}

func (sim *simulation) enters(b *block, how walk) verdict {
	if slices.Contains(sim.groups, b.group) || how == toGateway && b.serves && !b.gateway {
		return no
	}
	unknown := maybe
	if b.gateway { // the caller is one whom the gateway is meant for
		unknown = yes
	}
	v := sim.evaluate(b.matchers, unknown)
	if v == yes && b.group != "" {
		sim.groups = append(sim.groups, b.group)
	}
	return v
}
