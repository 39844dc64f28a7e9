// Command caddy is standard Caddy with the agent_commerce plugin built in.
package main

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddyagentcommerce/caddy-agent-commerce"
)

func main() {
	caddycmd.Main()
}
