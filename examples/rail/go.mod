module github.com/caddyagentcommerce/caddy-agent-commerce/examples/rail

go 1.26.0

require (
	github.com/caddyserver/caddy/v2 v2.11.9
	github.com/caddyagentcommerce/caddy-agent-commerce v0.0.0
)

// A rail of your own names a released version instead, and needs no go.work.
replace github.com/caddyagentcommerce/caddy-agent-commerce => ../..
