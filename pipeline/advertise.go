package pipeline

// Rails names the rails that can pay for the capability, in order of preference.
func (c *Capability) Rails() []string {
	if len(c.Prices) == 0 && c.Pricer != nil {
		return c.Payments // only a call's price can rule one out
	}
	var names []string
	for _, o := range c.offers {
		names = append(names, o.rail.Name)
	}
	return names
}

// Advertiser is an Offer whose terms directories can list before a call.
type Advertiser interface {
	Advertise() []Advertisement
}

// Advertisement is one way to pay, in the words of an OpenAPI operation's x-payment-info.
type Advertisement struct {
	Intent, Method string
	// Amount counts the smallest units of Currency, which is named as on the wire.
	Amount, Currency string
}

// Lister is a Rail whose protocol has a document of its own that lists what a site sells.
type Lister interface {
	// ListPath is where buyers look for it.
	ListPath() string
	// List returns what to publish there, as JSON, for the URLs that the rail can pay for.
	List(urls []string) any
}
