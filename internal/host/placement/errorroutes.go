package placement

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// checkErrorRoutes refuses a handle_errors block that leads to the backend.
// Caddy gives it the request as the caller sent it, after any error: a wrong
// password is enough, and then the gateway has seen nothing.
func (l *layout) checkErrorRoutes(targets []*target) error {
	lists := slices.Clone(l.errorRoutes)
	if handling := l.site.Server.Errors; handling != nil {
		lists = append(lists, slices.DeleteFunc(slices.Clone(handling.Routes), l.forAnotherSite))
	}
	for _, routes := range lists {
		onError := &layout{gateway: -1, virtualFiles: l.virtualFiles, ctx: l.ctx, site: l.site}
		for _, route := range routes {
			onError.addRoute(route)
		}
		if !holds[*server](onError.steps) {
			continue
		}
		if err := onError.checkAfterError(targets, l.clues()); err != nil {
			return err
		}
	}
	return nil
}

// checkAfterError follows calls through a layout of error routes. The site's own clues tell where its files are.
func (l *layout) checkAfterError(targets []*target, ofSite *clues) error {
	clues := l.clues()
	clues.folders = append(clues.folders, ofSite.folders...)
	// A proxy must not get a path of the caller's choice at all, since nothing checks its spelling.
	chosen := []string{"/" + anyValue}
	for _, hint := range l.hints(func(b *block) bool { return b.serves }) {
		chosen = append(chosen, escaped(hint))
	}
	var upstreams []string
	for _, target := range targets {
		paths := []string{target.sent.path, target.request.URL.EscapedPath()}
		files := map[string]bool{}
		for _, a := range target.arrivals {
			if a.at == fileServer {
				files[a.path] = true
				paths = append(paths, clues.names(a.path)...)
			} else if !slices.Contains(upstreams, a.at) {
				upstreams = append(upstreams, a.at)
				paths = append(paths, chosen...)
			}
		}
		for _, path := range clues.paths(paths...) {
			if err := l.attemptAfterError(call{method: target.sent.method, path: path}, target, files); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *layout) attemptAfterError(c call, target *target, files map[string]bool) error {
	ways, err := explore(func() *simulation {
		sim := l.simulate(c, files)
		sim.root = target.rootAtGateway // which an error does not undo
		return sim
	})
	if err != nil {
		return err
	}
	for _, way := range ways {
		for _, a := range way.arrivals {
			opens := func(sold arrival) bool {
				return sold == a || sold.at == a.at && a.at != fileServer && strings.Contains(a.path, anyValue)
			}
			if way.guards == nil && slices.ContainsFunc(target.arrivals, opens) {
				return fmt.Errorf("after any error, handle_errors sends %s to %s as %s, unpaid: "+
					"have it respond by itself, or rewrite to a fixed page first", c, a.at, a.path)
			}
		}
	}
	return nil
}

// forAnotherSite reports whether one of the server's error routes is for other host names than the gateway's.
func (l *layout) forAnotherSite(route caddyhttp.Route) bool {
	hosts := hostsOf(route)
	return hosts != nil && !slices.ContainsFunc(hosts, func(host string) bool { return slices.Contains(l.hosts, host) })
}

// hostsOf returns the names that a route's host matchers take, whether or not it has been provisioned.
func hostsOf(route caddyhttp.Route) []string {
	var hosts []string
	for _, matcher := range slices.Concat(route.MatcherSets...) {
		if names, ok := matcher.(*caddyhttp.MatchHost); ok {
			hosts = append(hosts, *names...)
		}
	}
	for _, set := range route.MatcherSetsRaw {
		var names []string
		_ = json.Unmarshal(set["host"], &names) // the set may have no such matcher
		hosts = append(hosts, names...)
	}
	return hosts
}
