package ucp

import (
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Probe implements pipeline.Prober with the profile, which needs no credential.
func (*Adapter) Probe() pipeline.Probe {
	return pipeline.Probe{Method: http.MethodGet, Path: profilePath, Status: http.StatusOK, Contains: `"ucp"`}
}

var _ pipeline.Prober = (*Adapter)(nil)
