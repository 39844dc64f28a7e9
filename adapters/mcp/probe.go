package mcp

import (
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const handshake = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"doctor","version":"1"}}}`

// Probe implements pipeline.Prober with the handshake, which is free.
func (a *Adapter) Probe() pipeline.Probe {
	return pipeline.Probe{
		Method: http.MethodPost, Path: a.Path,
		Header: http.Header{"Content-Type": {"application/json"}, "Accept": {acceptBoth}},
		Body:   handshake,
		Status: http.StatusOK, Contains: `"serverInfo"`,
	}
}

var _ pipeline.Prober = (*Adapter)(nil)
