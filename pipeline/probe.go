package pipeline

import "net/http"

// ProbeHeader marks the doctor's requests. The gateway answers one that it
// would have sent to the backend unpaid with ProbeStopped instead, so that a
// server that has lost a price is found out without running anything.
const (
	ProbeHeader  = "Agent-Probe"
	ProbeStopped = http.StatusPreconditionFailed
)

// Prober is an Adapter whose channel the doctor can try from outside.
type Prober interface {
	Probe() Probe
}

// Probe is a request with no side effect, and how a working channel answers it.
type Probe struct {
	Method, Path string
	Header       http.Header
	Body         string

	Status int
	// Contains is text that the answer's body must hold.
	Contains string
}
