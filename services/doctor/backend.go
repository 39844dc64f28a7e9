package doctor

import (
	"context"
	"errors"
	"net"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/backend"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// checkBackends connects to each upstream of the site and sends nothing, since
// there is no request that every backend treats as harmless.
func checkBackends(ctx context.Context, p *pipeline.Pipeline) (checks []pipeline.Check) {
	site, ok := p.Backend().(*backend.Backend)
	if !ok {
		return nil
	}
	handlers := site.Handlers()
	var upstreams []string
	for _, handler := range handlers {
		proxy, ok := handler.(*reverseproxy.Handler)
		if !ok {
			continue
		}
		if proxy.DynamicUpstreams != nil {
			checks = append(checks, unchecked("dynamic upstreams"))
		}
		for _, upstream := range proxy.Upstreams {
			upstreams = append(upstreams, upstream.Dial)
		}
	}
	slices.Sort(upstreams)
	checks = append(checks, inParallel(slices.Compact(upstreams), func(upstream string) pipeline.Check { return checkUpstream(ctx, upstream) })...)

	needed := slices.ContainsFunc(p.Capabilities(), func(c *pipeline.Capability) bool { return !c.Backend.IsZero() })
	if needed && len(handlers) > 0 && handlers[len(handlers)-1] == site.Gateway {
		checks = append(checks, pipeline.Checked("backend", "", errors.New("no handler follows agent_commerce"), "add reverse_proxy or file_server to the site"))
	}
	return checks
}

func checkUpstream(ctx context.Context, upstream string) pipeline.Check {
	text, err := caddy.NewReplacer().ReplaceOrErr(upstream, false, true)
	if err != nil {
		return unchecked(upstream)
	}
	address, err := caddy.ParseNetworkAddress(text)
	var conn net.Conn
	if err == nil {
		conn, err = (&net.Dialer{Timeout: requestTimeout}).DialContext(ctx, address.Network, address.JoinHostPort(0))
	}
	if err == nil {
		err = conn.Close()
	}
	return pipeline.Checked("backend "+text, "accepts connections", err, "start the backend, or correct reverse_proxy")
}

func unchecked(upstream string) pipeline.Check {
	return warning("backend "+upstream, "not checked: its address depends on the request", "watch it with reverse_proxy's own health checks")
}
