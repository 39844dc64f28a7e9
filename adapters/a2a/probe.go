package a2a

import (
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Probe implements pipeline.Prober. It asks for a task that does not exist, and expects A2A's error for that.
func (a *Adapter) Probe() pipeline.Probe {
	return pipeline.Probe{
		Method: http.MethodPost, Path: a.Path, Header: http.Header{"Content-Type": {"application/json"}, "A2a-Version": {"1.0"}},
		Body:   `{"jsonrpc":"2.0","id":1,"method":"GetTask","params":{"id":"doctor"}}`,
		Status: http.StatusOK, Contains: "-32001",
	}
}

var _ pipeline.Prober = (*Adapter)(nil)
