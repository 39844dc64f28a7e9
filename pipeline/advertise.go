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
