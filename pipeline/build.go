package pipeline

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// New starts building a pipeline, and binds its rails.
func New(config Config) (*Pipeline, error) {
	config.MaxInFlight = cmp.Or(config.MaxInFlight, DefaultMaxInFlight)
	config.Patience = cmp.Or(config.Patience, 3*time.Second)
	config.Logger = cmp.Or(config.Logger, zap.NewNop())
	if config.Now == nil {
		config.Now = time.Now
	}
	p := &Pipeline{config: config, byID: map[string]*Capability{}, adapters: map[string]Adapter{}}
	for _, r := range config.Rails {
		p.rails = append(p.rails, rail{r, r.Info()})
	}
	for i := range p.rails {
		r := &p.rails[i]
		if p.rail(r.Name) != r {
			return nil, fmt.Errorf("rail %s is declared twice: merge the two blocks", r.Name)
		}
		if err := p.Bind(r.Rail); err != nil {
			return nil, fmt.Errorf("rail %s: %w", r.Name, err)
		}
		r.RailInfo = r.Info()
		p.addSecretHeaders(r.SecretHeaders)
		if r.Mode != "" && p.mode != "" && r.Mode != p.mode {
			return nil, fmt.Errorf("rail %s takes %s money and an earlier rail takes %s money, so test money would buy what real money buys: put the test rail on another site", r.Name, r.Mode, p.mode)
		}
		p.mode = cmp.Or(p.mode, r.Mode)
	}
	p.mode = cmp.Or(p.mode, journal.Test)
	p.scope = config.Site + "/" + string(p.mode)
	return p, nil
}

func (p *Pipeline) addSecretHeaders(names []string) {
	for _, name := range names {
		if name = http.CanonicalHeaderKey(name); !slices.Contains(p.secretHeaders, name) {
			p.secretHeaders = append(p.secretHeaders, name)
		}
	}
}

// Bind adds a guest to the site. If it is a Guard, it guards every capability.
func (p *Pipeline) Bind(guest any) error {
	p.guests = append(p.guests, guest)
	if guard, ok := guest.(Guard); ok {
		p.guards = append(p.guards, guard)
	}
	if pacer, ok := guest.(Pacer); ok {
		p.pacers = append(p.pacers, pacer)
	}
	if observer, ok := guest.(Observer); ok {
		p.observers = append(p.observers, observer)
	}
	if scrubber, ok := guest.(Scrubber); ok {
		p.scrubbers = append(p.scrubbers, scrubber)
	}
	if keeper, ok := guest.(SecretKeeper); ok {
		p.addSecretHeaders(keeper.SecretHeaders())
	}
	if binder, ok := guest.(Binder); ok {
		return binder.Bind(p)
	}
	return nil
}

// BindAdapter adds a channel to the site.
func (p *Pipeline) BindAdapter(name string, adapter Adapter) error {
	p.adapters[name] = adapter
	return p.Bind(adapter)
}

// Register adds a capability, and fills in its defaults.
func (p *Pipeline) Register(c *Capability) error {
	if p.byID[c.ID] != nil {
		return c.Errorf("the id is taken: rename one of the two")
	}
	if c.Backend.IsZero() && c.Executor == nil {
		c.Backend = c.Route
	}
	if c.Executor == nil {
		if c.Backend.IsZero() {
			return c.Errorf("no route: add \"route METHOD /path\"")
		}
		c.Executor = backendExecutor{p.config.Backend}
	}
	if err := c.check(); err != nil {
		return c.Errorf("%w", err)
	}
	c.Name = cmp.Or(c.Name, c.ID)
	c.BodyType = cmp.Or(c.BodyType, JSONBody)
	c.Timeout = cmp.Or(c.Timeout, DefaultTimeout)
	c.IdleTimeout = cmp.Or(c.IdleTimeout, DefaultIdleTimeout)
	c.MaxBody = cmp.Or(c.MaxBody, DefaultMaxBody)
	c.KeepResults = cmp.Or(c.KeepResults, DefaultKeepResults)
	c.sameEncoding = takesBody(c.Route.Method) == c.HasBody() &&
		!slices.ContainsFunc(c.Route.Parameters(), func(name string) bool { return !slices.Contains(c.Backend.Parameters(), name) })

	header := http.Header{}
	maps.Copy(header, p.config.BackendHeader)
	maps.Copy(header, c.BackendHeader)
	c.BackendHeader = header

	p.capabilities = append(p.capabilities, c)
	p.byID[c.ID] = c
	return nil
}

// Seal checks the capabilities against the rails and each other, prepares
// their offers, and mounts every guest's endpoints.
func (p *Pipeline) Seal() error {
	var errs []error
	byCall := map[string][]*Capability{}
	for _, c := range p.capabilities {
		if err := p.chooseRails(c); err != nil {
			errs = append(errs, c.Errorf("%w", err))
		}
		if !c.Free() && !c.Route.IsZero() {
			p.priced.Add(c.Route, c)
		}
		if c.Backend.IsZero() {
			continue
		}
		if p.Secluded(c.Backend.Path) {
			errs = append(errs, c.Errorf("it calls %s, which is for the gateway's own calls alone: give one of the two another path", c.Backend.Path))
		}
		p.backends.Add(c.Backend, c)
		if !c.Free() {
			p.priced.Add(c.Backend, c)
		}
		call := strings.Replace(c.Backend.Method, http.MethodHead, http.MethodGet, 1) + strings.ToLower(strings.TrimSuffix(c.Backend.Shape(), "/"))
		if i := slices.IndexFunc(byCall[call], func(twin *Capability) bool { return givesAway(c, twin) || givesAway(twin, c) }); i >= 0 {
			errs = append(errs, c.Errorf("it calls the same backend route as capability %s, so the free one gives the other away: price both, or give the free one its own route and a narrower input", byCall[call][i].ID))
		}
		byCall[call] = append(byCall[call], c)
	}
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	return p.mount()
}

// givesAway reports whether a free capability opens a priced one's backend call.
// It may offer a part, such as a free tier, by an input schema of its own.
func givesAway(free, priced *Capability) bool {
	return free.Free() && !priced.Free() &&
		(free.Input == nil || bytes.Equal(free.Input, priced.Input) || free.Route.Shape() == priced.Route.Shape())
}

// chooseRails settles which rails sell c. Every price needs a rail, and every
// rail that is named needs a price.
func (p *Pipeline) chooseRails(c *Capability) (err error) {
	if c.Free() || c.Granted {
		return nil
	}
	named := c.Payments != nil
	if !named {
		for _, r := range p.rails {
			if !r.Prepaid || !c.CashOnly {
				c.Payments = append(c.Payments, r.Name)
			}
		}
	}
	if len(c.Payments) == 0 {
		return errors.New(`it has a price and the site has no rail to take it: add "rail x402 { … }"`)
	}
	refusals := map[money.Price][]string{}
	for i, name := range c.Payments {
		r := p.rail(name)
		if r == nil || slices.Contains(c.Payments[:i], name) {
			return fmt.Errorf("payments names %s twice, or there is no such rail: declare it with \"rail %s\"", name, name)
		}
		var reasons []string
		for _, price := range c.Prices {
			if err := r.CanCharge(price); err != nil {
				reasons = append(reasons, fmt.Sprintf("rail %s cannot charge %s: %v", name, price, err))
				refusals[price] = append(refusals[price], reasons[len(reasons)-1])
			}
		}
		if named && len(reasons) > 0 && len(reasons) == len(c.Prices) {
			return errors.New(strings.Join(reasons, "; "))
		}
	}
	for _, price := range c.Prices {
		if len(refusals[price]) == len(c.Payments) {
			return errors.New(strings.Join(refusals[price], "; "))
		}
	}
	c.offers, err = p.offer(c, c.Prices)
	return err
}

// railOffer is one rail's offer, with the terms that the pipeline enforces.
type railOffer struct {
	rail  *rail
	offer Offer
	terms Terms
}

// challengeGrace is the time that a buyer has to answer a challenge.
const challengeGrace = 3 * time.Minute

// offer asks each of c's rails for its offer at the prices that it can charge.
func (p *Pipeline) offer(c *Capability, prices []money.Price) ([]railOffer, error) {
	var offers []railOffer
	for _, name := range c.Payments {
		r := p.rail(name)
		terms := Terms{Capability: c, Flow: cmp.Or(c.Flow, r.Flow), Needed: c.Timeout + r.SettleTimeout}
		terms.Lifetime = terms.Needed + challengeGrace
		for _, price := range prices {
			if r.CanCharge(price) == nil {
				terms.Prices = append(terms.Prices, price)
			}
		}
		if terms.Prices == nil {
			continue
		}
		offer, err := r.Offer(terms)
		if err != nil {
			return nil, fmt.Errorf("rail %s: %w", name, err)
		}
		offers = append(offers, railOffer{r, offer, terms})
	}
	return offers, nil
}

func (p *Pipeline) mount() error {
	for _, mounter := range Guests[Mounter](p) {
		p.mounting = mounter
		if err := mounter.Mount(p); err != nil {
			return err
		}
	}
	for _, e := range p.yielding {
		_ = p.endpoints.Add(e.Route, e) // the merchant's own route wins
	}
	return nil
}

// Handle mounts an endpoint.
func (p *Pipeline) Handle(e Endpoint) error {
	if e.Yields {
		p.yielding = append(p.yielding, &e)
		return nil
	}
	e.mounter = p.mounting
	err := p.endpoints.Add(e.Route, &e)
	if err != nil && e.Capability != nil {
		return e.Capability.Errorf("route %w: change one of them", err)
	}
	return err
}
