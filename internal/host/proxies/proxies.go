// Package proxies asks a Caddy server which proxies it trusts, without a request to go by.
package proxies

import (
	"context"
	"net"
	"net/http"
	"net/url"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/backend"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/private"
)

// UnixPeer stands for whatever connects over a Unix socket, which has no address.
const UnixPeer = "a Unix socket"

// Trusts reports whether the server believes the forwarding headers of a peer: an IP address, or UnixPeer.
func Trusts(server *caddyhttp.Server, peer string) bool {
	if peer == UnixPeer {
		return server.TrustedProxiesUnix
	}
	r := &http.Request{RemoteAddr: net.JoinHostPort(peer, "0"), URL: new(url.URL), Header: http.Header{}}
	r = backend.PrepareUnserved(context.Background(), r, caddy.NewReplacer(), nil, server)
	trusted, _ := caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool)
	return trusted
}

// Configured reports whether the server trusts any proxy.
func Configured(server *caddyhttp.Server) bool {
	return server.TrustedProxiesUnix || private.TrustedProxies(server) != nil
}
