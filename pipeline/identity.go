package pipeline

import "slices"

// IdentityHeaders names the caller's headers that a paid call forwards on every channel. They can
// tell the backend whom the call is for, so they are part of a purchase's fingerprint.
func (c *Capability) IdentityHeaders() []string {
	return slices.Concat(identityHeaders, c.ForwardHeaders)
}
