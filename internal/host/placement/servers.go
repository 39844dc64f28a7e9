package placement

import (
	"cmp"
	"encoding/json"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy/fastcgi"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
)

// server is a reverse_proxy or a file_server.
type server struct {
	upstreams   []string // nil for files
	root        string
	hidden      []string
	credentials credentials
	rewrite     *rewrite.Rewrite
	// cgi is set if the backend routes by the address that was asked for, whatever it was rewritten to.
	cgi bool
	// passesOn is set if it leaves some requests to the next handler.
	passesOn bool
}

// root sets the folder of the servers that follow.
type root string

// credentials are headers that are set to a fixed value, which a backend may demand.
type credentials []string

// arrival is a request as one backend receives it. At a file server, the path is the file's.
type arrival struct{ at, method, path, query string }

const fileServer = "file_server"

var loopback = strings.NewReplacer("127.0.0.1:", "localhost:", "[::1]:", "localhost:")

func proxy(h *reverseproxy.Handler) step {
	if h.Rewrite != nil && h.HandleResponse != nil { // forward_auth
		return forwardAuth(h)
	}
	var transport struct{ Protocol, Root string }
	_ = json.Unmarshal(h.TransportRaw, &transport) // it has none, or has been provisioned
	if cgi, ok := h.Transport.(*fastcgi.Transport); ok {
		transport.Protocol, transport.Root = "fastcgi", cgi.Root
	}
	s := &server{
		upstreams: []string{}, credentials: fixedHeaders(h.Headers), rewrite: h.Rewrite,
		cgi: transport.Protocol == "fastcgi", root: ownRoot(transport.Root),
	}
	for _, upstream := range h.Upstreams {
		dial := loopback.Replace(upstream.Dial)
		if strings.HasPrefix(dial, ":") {
			dial = "localhost" + dial
		}
		s.upstreams = append(s.upstreams, dial)
	}
	return s
}

// ownRoot is empty for the default, whether or not provisioning has named it yet.
func ownRoot(folder string) string {
	if folder == "{http.vars.root}" {
		return ""
	}
	return folder
}

// ordinary matches the headers that proxies set as a matter of course, which are no secret.
var ordinary = regexp.MustCompile(`(?i)^(x-forwarded-(proto|prefix|port|host|ssl|scheme)|accept-encoding|connection|upgrade)$`)

func fixedHeaders(h *headers.Handler) (fixed credentials) {
	if h == nil {
		return nil
	}
	operations := cmp.Or(h.Request, new(headers.HeaderOps))
	for _, set := range []map[string][]string{operations.Set, operations.Add} {
		for name, values := range set {
			if value := strings.Join(values, ","); !strings.Contains(value, "{http.") && !ordinary.MatchString(name) {
				fixed = append(fixed, strings.ToLower(name)+": "+value)
			}
		}
	}
	return fixed
}

// steady matches the placeholders whose value is the same in every route of a site.
var steady = regexp.MustCompile(`\{(env\.|file\.|system\.|http\.request\.host)`)

// varies reports whether an address or a folder may name different ones in different routes, as by map or vars.
func varies(name string) bool { return strings.Contains(steady.ReplaceAllString(name, ""), "{") }

// arrive records the request at each of the server's backends that can be told from others.
func (sim *simulation) arrive(s *server) {
	r := sim.request
	if s.rewrite != nil {
		s.rewrite.Rewrite(r, sim.replacer())
	}
	a := arrival{method: r.Method, path: r.URL.Path, query: r.URL.RawQuery}
	if s.upstreams == nil {
		a.at, a.path = fileServer, sim.file(s.root, a.path)
		if !sim.virtualFiles && !varies(a.path) && !s.hides(a.path) {
			sim.arrivals = append(sim.arrivals, a)
		}
		return
	}
	// One upstream may serve several sites, by their host name or their folder.
	site := ""
	if i := slices.IndexFunc(s.credentials, func(header string) bool { return strings.HasPrefix(header, "host: ") }); i >= 0 {
		site = " (" + s.credentials[i] + ")"
	}
	if s.cgi {
		a.path, _ = url.PathUnescape(sim.call.path)
		site += " in " + sim.file(s.root, "")
	}
	// Most backends ignore a final slash.
	a.path = cmp.Or(strings.TrimSuffix(a.path, "/"), "/")
	sim.credentials = append(sim.credentials, s.credentials...)
	for _, upstream := range s.upstreams {
		if a.at = "reverse_proxy " + upstream + site; !varies(a.at) {
			sim.arrivals = append(sim.arrivals, a)
		}
	}
}

// file is the one that a path names in the given folder, or else in the request's root.
func (sim *simulation) file(folder, path string) string {
	return caddyhttp.SanitizedPathJoin(absolute(cmp.Or(folder, sim.root)), path)
}

func absolute(name string) string {
	name, _ = caddy.FastAbs(name) // without a working directory, Caddy will serve no relative root either
	return name
}

// hides reports whether a pattern of the server's may cover the file, or a folder that it is in.
func (s *server) hides(file string) bool {
	for ; file != filepath.Dir(file); file = filepath.Dir(file) {
		for _, pattern := range s.hidden {
			byName, _ := filepath.Match(pattern, filepath.Base(file))
			byPath, _ := filepath.Match(absolute(pattern), file)
			if byName || byPath || strings.Contains(pattern, "{") {
				return true
			}
		}
	}
	return false
}
