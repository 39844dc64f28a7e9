// Package private holds every use of what Caddy does not export. Another version
// of Caddy may change any of it, so each use is checked while a configuration is
// adapted or provisioned, and a mismatch is an error that says so.
package private

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
)

// Check tries the parts that are used while requests are served.
func Check(ctx caddy.Context) error {
	r := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	r = caddyhttp.PrepareRequest(r, caddy.NewReplacer(), httptest.NewRecorder(), new(caddyhttp.Server))
	return errors.Join(checkRouteGroups(r.Context()), checkNoUpstreams(ctx, r), checkTrustedProxies(), checkQUICConn())
}

func unsupported(task string) error {
	version, _ := caddy.Version()
	return fmt.Errorf("agent_commerce cannot %s in this version of Caddy (%s): "+
		"build it with the version that the plugin's go.mod names", task, version)
}

// SiteAddress returns the first address of the site block that a directive is
// in, as it is written. It is empty for a block that has none.
func SiteAddress(helper httpcaddyfile.Helper) (string, error) {
	block, ok := field[caddyfile.ServerBlock](&helper, "parentBlock")
	if !ok {
		return "", unsupported("read the site block's address")
	}
	if len(block.Keys) == 0 {
		return "", nil
	}
	return block.Keys[0].Text, nil
}

// Loggers returns those of the server's access and error loggers that are in use.
func Loggers(server *caddyhttp.Server) ([]*zap.Logger, error) {
	var loggers []*zap.Logger
	for _, name := range []string{"accessLogger", "errorLogger"} {
		logger, ok := field[*zap.Logger](server, name)
		if !ok {
			return nil, unsupported("keep payment proofs out of the logs")
		}
		if logger != nil {
			loggers = append(loggers, logger)
		}
	}
	return loggers, nil
}

const trustedProxiesField = "trustedProxies"

// TrustedProxies returns where the server gets the addresses of its trusted proxies, or nil.
func TrustedProxies(server *caddyhttp.Server) caddyhttp.IPRangeSource {
	source, _ := field[caddyhttp.IPRangeSource](server, trustedProxiesField) // Check has found it
	return source
}

func checkTrustedProxies() error {
	if _, ok := field[caddyhttp.IPRangeSource](new(caddyhttp.Server), trustedProxiesField); !ok {
		return unsupported("tell whether trusted_proxies is set")
	}
	return nil
}

// field reads a field of the struct that owner points to, if it has one of that name and type.
func field[T any](owner any, name string) (value T, ok bool) {
	found := reflect.ValueOf(owner).Elem().FieldByName(name)
	if !found.IsValid() || found.Type() != reflect.TypeFor[T]() {
		return value, false
	}
	return *(*T)(found.Addr().UnsafePointer()), true
}

// CopyRouteGroups tells a sub-request from which sets of handle blocks the outer
// request has taken its one.
func CopyRouteGroups(to, from context.Context) { maps.Copy(routeGroups(to), routeGroups(from)) }

func routeGroups(ctx context.Context) map[string]struct{} {
	groups, _ := ctx.Value(caddy.CtxKey("route_group")).(map[string]struct{})
	return groups
}

func checkRouteGroups(prepared context.Context) error {
	if routeGroups(prepared) == nil {
		return unsupported("keep a backend call within its handle block")
	}
	return nil
}

// NoUpstreams reports whether reverse_proxy failed because it had no upstream to try.
func NoUpstreams(err error) bool {
	return err != nil && strings.Contains(err.Error(), "no upstreams available")
}

// checkNoUpstreams gets the error from a proxy that has no upstream, and so sends nothing.
func checkNoUpstreams(ctx caddy.Context, r *http.Request) error {
	module, err := ctx.LoadModuleByID("http.handlers.reverse_proxy", nil)
	if err != nil {
		return err
	}
	proxy, ok := module.(caddyhttp.MiddlewareHandler)
	if !ok || !NoUpstreams(proxy.ServeHTTP(httptest.NewRecorder(), r, nil)) {
		return unsupported("tell that a backend call was never sent")
	}
	return nil
}
