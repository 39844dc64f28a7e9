package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/proxies"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Behind a proxy that Caddy does not trust, every buyer has the proxy's address, and all share one
// allowance. The server notices such a proxy, and leaves a note in the journal for the doctor.

const proxyKind = "untrusted-proxy"

var forwardingHeaders = []string{"X-Forwarded-For", "Forwarded", "X-Real-Ip"}

// proxyNote names the latest untrusted proxy. A site has only one such note, so callers cannot multiply them.
func proxyNote(peer string) note {
	return note{kind: proxyKind, id: "latest", text: peer, lifetime: 24 * time.Hour}
}

// noticeProxy reports a request that was forwarded by a peer on the local network which Caddy does
// not trust. It ignores public peers: anyone can send the headers,
// and the merchant must not be told to trust them.
func (s *Service) noticeProxy(caller *pipeline.Caller) {
	r := caller.HTTP
	forwarded := slices.ContainsFunc(forwardingHeaders, func(name string) bool { return r.Header[name] != nil })
	trusted, _ := caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool)
	if !forwarded || trusted {
		return
	}
	peer := proxies.UnixPeer
	if address, err := netip.ParseAddr(caller.IP); err == nil {
		if !address.IsPrivate() && !address.IsLoopback() && !address.IsLinkLocalUnicast() {
			return
		}
		peer = caller.IP
	}
	if s.notes.add(proxyNote(peer)) {
		s.pipeline.Logger().Warn(
			"requests come through a proxy that is not in trusted_proxies, so its buyers share one rate limit",
			zap.String("proxy", peer), zap.String("remedy", trustRemedy(peer)))
	}
}

func trustRemedy(peer string) string {
	option := "trusted_proxies static " + peer
	if peer == proxies.UnixPeer {
		option = "trusted_proxies_unix"
	}
	return fmt.Sprintf(`if that is your load balancer, add %q under "servers" in the global options`, option)
}

// Check implements pipeline.Checker.
func (s *Service) Check(ctx context.Context) []pipeline.Check {
	const name = "trusted proxies"
	warn := func(detail, remedy string) []pipeline.Check {
		return []pipeline.Check{{Name: name, Result: pipeline.Warn, Detail: detail, Remedy: remedy}}
	}
	// If the journal cannot be read there is nothing to go by, and its own checks say why.
	seen, err := s.notes.read(ctx, proxyNote(""))
	if err != nil && !errors.Is(err, journal.ErrNotFound) {
		return nil
	}
	if err == nil {
		if peer := string(seen.Data); !proxies.Trusts(s.server, peer) {
			return warn("within the last day, requests were forwarded by "+peer+
				", which is not trusted, so its buyers share one rate limit", trustRemedy(peer))
		}
	}
	nodes, err := s.pipeline.Journal().Store().Serving(ctx)
	if err == nil && len(nodes) > 1 && !proxies.Configured(s.server) {
		return warn(fmt.Sprintf("%d nodes share the journal, as behind a load balancer, and no proxy is trusted", len(nodes)),
			"unless buyers reach the nodes under their own addresses, "+
				`add "trusted_proxies" under "servers" in the global options`)
	}
	return []pipeline.Check{{Name: name, Result: pipeline.Pass, Detail: "there is no sign of a proxy that is not trusted"}}
}
