package ucp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	fetchTimeout   = 5 * time.Second
	maxFetches     = 64
	maxProfileSize = 256 << 10
	maxURLLength   = 2 << 10
	// A failure is remembered too, so that callers cannot have one server asked again and again.
	profileLifetime, failureLifetime = time.Minute, 5 * time.Second
)

var (
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	// specialUse is from IANA's special-purpose registries, with multicast and the reserved range.
	specialUse = prefixes(
		"0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24", "192.0.2.0/24",
		"192.31.196.0/24", "192.52.193.0/24", "192.88.99.0/24", "192.168.0.0/16", "192.175.48.0/24", "198.18.0.0/15", "198.51.100.0/24",
		"203.0.113.0/24", "224.0.0.0/3", "2001::/23", "2001:db8::/32", "2002::/16", "2620:4f:8000::/48", "3fff::/20",
		"168.63.129.16/32", // not special to IANA, but Azure's services for the host
	)
	errAddress = errors.New("the address is not a public one")
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

// isPublic reports whether an address is an ordinary one on the internet.
func isPublic(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	return (addr.Is4() || globalIPv6.Contains(addr)) && !slices.ContainsFunc(specialUse, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// fetcher makes the requests whose URLs a caller has chosen: for its profile, and to its
// webhook. It uses no proxy and follows no redirect.
type fetcher struct {
	allowLoopback bool
	transport     *http.Transport
	profiles      cache[fetched]
	flights       singleflight.Group
	slots         chan struct{}
}

type fetched struct {
	profile *platformProfile
	problem *pipeline.Problem
}

func newFetcher(allowLoopback bool) *fetcher {
	f := &fetcher{allowLoopback: allowLoopback, slots: make(chan struct{}, maxFetches)}
	// The address is judged as it is dialled, so no answer of a name server can slip past.
	dialer := &net.Dialer{Timeout: fetchTimeout, Control: func(_, address string, _ syscall.RawConn) error { return f.admit(address) }}
	f.transport = &http.Transport{
		DialContext: dialer.DialContext, TLSHandshakeTimeout: fetchTimeout, MaxIdleConns: maxFetches, IdleConnTimeout: 30 * time.Second,
		MaxResponseHeaderBytes: 32 << 10,
	}
	return f
}

func (f *fetcher) admit(address string) error {
	target, err := netip.ParseAddrPort(address)
	if err != nil || !isPublic(target.Addr()) && (!f.allowLoopback || !target.Addr().IsLoopback()) {
		return errAddress
	}
	return nil
}

func (f *fetcher) checkURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || len(text) > maxURLLength || u.Hostname() == "" || u.User != nil {
		return errors.New("it must be a whole https URL, without credentials")
	}
	local := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
	switch {
	case local && !f.allowLoopback:
		return errors.New("it is on the merchant's own machine, which takes allow_loopback")
	case u.Scheme != "https" && (u.Scheme != "http" || !local):
		return errors.New("it must be an https URL")
	}
	return nil
}

// do returns the body of a successful answer. Its error holds no path or query.
func (f *fetcher) do(req *http.Request) ([]byte, error) {
	if err := f.checkURL(req.URL.String()); err != nil {
		return nil, fmt.Errorf("the URL is refused: %w", err)
	}
	req.Header.Set("User-Agent", outbound.UserAgent)
	res, err := f.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = res.Body.Close() }()
	if res.StatusCode/100 != 2 {
		return nil, fmt.Errorf("the platform answered %d", res.StatusCode)
	}
	return io.ReadAll(io.LimitReader(res.Body, maxProfileSize+1))
}

// profile returns the profile at a URL that checkURL has accepted. listed says that the merchant
// has configured the URL. Its fetch then needs no slot, so that strangers cannot crowd it out.
func (f *fetcher) profile(ctx context.Context, url string, listed bool) (*platformProfile, *pipeline.Problem) {
	result, found := f.profiles.get(url)
	if !found {
		shared, _, _ := f.flights.Do(url, func() (any, error) { return f.fetch(context.WithoutCancel(ctx), url, listed), nil })
		result = shared.(fetched)
	}
	return result.profile, result.problem
}

func (f *fetcher) fetch(ctx context.Context, url string, listed bool) (result fetched) {
	if !listed {
		select {
		case f.slots <- struct{}{}:
			defer func() { <-f.slots }()
		default:
			return fetched{problem: pipeline.NewProblem(pipeline.Unavailable,
				"Too many profiles are being fetched. Send the same request again shortly.")}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	var text []byte
	if err == nil {
		req.Header.Set("Accept", pipeline.JSONBody)
		text, err = f.do(req)
	}
	if err != nil { // one answer for every cause, so that it tells nothing about the merchant's network
		result.problem = refuse(http.StatusFailedDependency, "profile_unreachable", "The profile must be served with status 200 from a public address, within %s and without redirects.", fetchTimeout)
	} else {
		result.profile, result.problem = parseProfile(text)
	}
	lifetime := profileLifetime
	if result.problem != nil {
		lifetime = failureLifetime
	}
	f.profiles.put(url, result, lifetime)
	return result
}
