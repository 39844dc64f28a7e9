package x402

import "github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"

// ListPath implements pipeline.Lister.
func (*Rail) ListPath() string { return "/.well-known/x402" }

// List implements pipeline.Lister, in the form that x402scan reads.
func (*Rail) List(urls []string) any {
	return struct {
		Version   int      `json:"version"`
		Resources []string `json:"resources"`
	}{1, urls}
}

var _ pipeline.Lister = (*Rail)(nil)
