package acp

import (
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Probe implements pipeline.Prober with the discovery document, which needs no credential.
func (*Adapter) Probe() pipeline.Probe {
	return pipeline.Probe{Method: http.MethodGet, Path: "/.well-known/acp.json", Status: http.StatusOK, Contains: `"api_base_url"`}
}

var _ pipeline.Prober = (*Adapter)(nil)
