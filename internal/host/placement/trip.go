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

// trip follows a call through a layout, without running any handler.
type trip struct {
	*layout
	// files are those that a file matcher finds.
	files map[string]bool

	call        call
	request     *http.Request
	groups      []string
	root        string
	credentials credentials
	arrivals    []arrival
}

func (l *layout) newTrip(c call, files map[string]bool) *trip {
	t := &trip{layout: l, files: files}
	t.begin(c)
	return t
}

// begin makes a new request, as Caddy does for a buyer and the gateway for a backend call.
func (t *trip) begin(c call) {
	path, _ := url.PathUnescape(c.path)
	r := &http.Request{Method: c.method, URL: &url.URL{Path: path, RawPath: c.path}, RequestURI: c.path, Header: c.header}
	t.call, t.groups, t.request = c, nil, backend.PrepareUnserved(context.Background(), r, caddy.NewReplacer(), nil, t.site.Server)
}

func (t *trip) replacer() *caddy.Replacer {
	return t.request.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
}

// A walk says which of the routes that it matches a trip takes.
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
func (t *trip) run(from int, how walk) (atGateway bool) {
	// Before this step, the request is in a route that the gateway's requests need not take.
	aside := 0
	end := len(t.steps)
	// A paid call that may have been answered is not followed out of the gateway's block.
	mayAnswer := func(i int) {
		if how == asGateway {
			end = min(end, t.enclosure(i))
		}
	}
	for i := from; i < end; i++ {
		guarded := how == asStranger && (i < aside || i > t.gateway && from == 0)
		switch s := t.steps[i].(type) {
		case *block:
			switch v := t.enters(s, how); {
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
			s.Rewrite(t.request, t.replacer())
		case root:
			t.root = string(s)
		case credentials:
			t.credentials = append(t.credentials, s...)
		case *server:
			if t.arrive(s); !s.passesOn {
				return false
			}
		case guard:
			if guarded {
				return false
			}
			mayAnswer(i)
		case stop:
			return i == t.gateway
		}
	}
	return false
}

func (t *trip) enters(b *block, how walk) verdict {
	if slices.Contains(t.groups, b.group) || how == toGateway && b.serves && !b.gateway {
		return no
	}
	unknown := maybe
	if b.gateway { // the caller is one whom the gateway is meant for
		unknown = yes
	}
	v := t.judge(b.matchers, unknown)
	if v == yes && b.group != "" {
		t.groups = append(t.groups, b.group)
	}
	return v
}
