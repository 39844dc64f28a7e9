package pipeline

// Payee is a rail that can say where its payments go, for consent to name.
type Payee interface {
	Destinations(currency string) []Destination
}

// Destination is an account that a rail pays into.
type Destination struct {
	// Network is as in the rail's journal.Payment.
	Network string `json:"network,omitzero"`
	Account string `json:"account,omitzero"`
}
