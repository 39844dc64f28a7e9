package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/backend"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	requestTimeout = 10 * time.Second
	maxAnswer      = 1 << 20
)

// client makes requests of the running site.
type client struct {
	base      string
	header    http.Header
	transport *http.Transport
}

func newClient(p *pipeline.Pipeline, options Options) (*client, error) {
	c := &client{base: strings.TrimSuffix(options.URL, "/"), header: options.Header, transport: &http.Transport{MaxIdleConnsPerHost: 8}}
	if c.base != "" {
		c.transport.Proxy = http.ProxyFromEnvironment
		return c, nil
	}
	site, ok := p.Backend().(*backend.Backend)
	if !ok || len(site.Server.Listen) == 0 {
		return nil, errors.New("the site has no listener")
	}
	listener, err := caddy.ParseNetworkAddress(site.Server.Listen[0])
	if err != nil {
		return nil, err
	}
	if listener.IsFdNetwork() {
		return nil, errors.New("the site listens on an inherited socket, whose address is not known")
	}

	base := url.URL{Scheme: "http", Host: "localhost"}
	if hosts := site.Hosts(); hosts != nil {
		base.Host = strings.ReplaceAll(hosts[0], "*", "doctor")
	}
	if len(site.Server.TLSConnPolicies) > 0 && listener.StartPort != caddyhttp.DefaultHTTPPort {
		base.Scheme = "https"
	}
	if listener.IsUnixNetwork() {
		listener.Host, _, _ = strings.Cut(listener.Host, "|") // the socket's permissions follow
	} else {
		base.Host = net.JoinHostPort(base.Host, strconv.Itoa(int(listener.StartPort)))
		listener.Host = cmp.Or(listener.Host, "localhost")
	}
	c.base = base.String()
	c.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, listener.Network, listener.JoinHostPort(0))
	}
	// This is our own listener, whose certificate may come from an authority that only buyers trust.
	c.transport.TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
	return c, nil
}

// answer is a response, with the start of its body.
type answer struct {
	status int
	header http.Header
	body   string
	// code is that of the gateway's problem document, if it is one.
	code pipeline.Code
}

func (a *answer) String() string { return strings.TrimSpace(fmt.Sprintf("%d %s", a.status, a.code)) }

// send marks the request, so that the gateway stops it short of the backend.
func (c *client) send(ctx context.Context, probe pipeline.Probe) (*answer, error) {
	header := http.Header{}
	maps.Copy(header, probe.Header)
	header.Set(pipeline.ProbeHeader, "doctor")
	probe.Header = header
	return c.sendThrough(ctx, probe)
}

// sendThrough sends a request as any caller would. It follows no redirect, which could lead anywhere.
func (c *client) sendThrough(ctx context.Context, probe pipeline.Probe) (*answer, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, probe.Method, c.base+probe.Path, strings.NewReader(probe.Body))
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, c.header)
	maps.Copy(req.Header, probe.Header)
	res, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	body, err := io.ReadAll(io.LimitReader(res.Body, maxAnswer))
	var problem struct {
		Code pipeline.Code `json:"code"`
	}
	_ = json.Unmarshal(body, &problem) // any other answer has no code
	return &answer{res.StatusCode, res.Header, string(body), problem.Code}, err
}
