package main

import (
	"os"
	"path/filepath"
	"slices"
)

// gateway is a program under test. In its command and configuration, $NAME stands for a value of the run:
// CADDY, MIDDLEWARE, CONFIG, DIR, LISTEN, PORT, ADMIN, BACKEND, FACILITATOR, MERCHANT and DATABASE.
type gateway struct {
	command []string
	config  string
	// files are written into DIR.
	files map[string][]byte
	// peer says that it is not Caddy.
	peer bool
	// installed, if set, is a path that exists once the peer is installed.
	installed string
}

const (
	query       = `{"company_id":"acme"}`
	querySchema = `{"type":"object","properties":{"company_id":{"type":"string"}},"required":["company_id"],"additionalProperties":false}`

	// Every gateway keeps this many connections to the backend, or Caddy would spend the run dialling.
	proxy = "reverse_proxy $BACKEND {\ntransport http {\nkeepalive_idle_conns_per_host 256\n}\n}"
)

// caddy is our own build, with these directives in its one site.
func caddy(directives string) gateway {
	return gateway{
		command: []string{"$CADDY", "run", "--adapter", "caddyfile", "--config", "$CONFIG"},
		config:  "{\nadmin $ADMIN\ndefault_bind 127.0.0.1\n}\nhttp://$LISTEN {\n" + directives + "\n}\n",
	}
}

// shop sells POST /paid on one rail and gives POST /free away. Its settings are the defaults, but for these lines.
func shop(rail, lines string) gateway {
	return shopWith("rail "+rail+" {\nnetwork base-sepolia\npay_to $MERCHANT\nfacilitator $FACILITATOR\n}", lines)
}

// shopWith is shop, for a rail's whole block.
func shopWith(rail, lines string) gateway {
	return caddy(`agent_commerce {
		journal sqlite "$DIR/journal.db"
		` + rail + `
		capability free {
			route POST /free
			input ` + "`" + querySchema + "`" + `
			price free
		}
		capability paid {
			route POST /paid
			input ` + "`" + querySchema + "`" + `
			price 0.01 USDC
		}
		` + lines + "\n}\n" + proxy)
}

var goMiddleware = gateway{
	peer:    true,
	command: []string{"$MIDDLEWARE", "-listen", "$LISTEN", "-backend", "$BACKEND", "-facilitator", "$FACILITATOR", "-pay-to", "$MERCHANT"},
}

var typeScript = gateway{
	peer:      true,
	installed: "interop/peers/typescript/node_modules",
	command:   []string{"env", "NODE_ENV=production", "LOG_LEVEL=silent", "node", "interop/peers/typescript/gateway.mjs", "$CONFIG"},
	config: `
version: 1
server:
  host: 127.0.0.1
  port: $PORT
merchant:
  id: benchmark
  name: Benchmark
  publicBaseUrl: http://$LISTEN
storage:
  receipts:
    driver: sqlite
    path: $DIR/receipts.db
protocols:
  http: {enabled: true}
  mcp: {enabled: true, mountPath: /mcp}
payments:
  x402:
    enabled: true
    network: eip155:84532
    payTo: "$MERCHANT"
    asset: "0x036CbD53842c5426634e7929541eC2318f3dCF7e"
    assetName: USDC
    assetVersion: "2"
    assetDecimals: 6
    maxTimeoutSeconds: 300
    rpcUrl: $FACILITATOR/unused
    facilitator: {mode: remote, url: "$FACILITATOR", auth: {type: none}}
resources:
  free:
    name: Free
    expose: [http, mcp]
    input: ` + querySchema + `
    backend: {type: http, method: POST, url: "$BACKEND/free"}
    pricing: {type: free}
  paid:
    name: Paid
    expose: [http, mcp]
    input: ` + querySchema + `
    backend: {type: http, method: POST, url: "$BACKEND/paid"}
    pricing: {type: fixed, amount: "0.01", currency: USDC}
    payments: [x402]
`,
}

// withGOGC is the gateway with a collector that runs a quarter as often.
func (g gateway) withGOGC() gateway {
	g.command = slices.Concat([]string{"env", "GOGC=400"}, g.command)
	return g
}

// prepare writes the configuration into values["DIR"], and returns the command line.
func (g gateway) prepare(values map[string]string) ([]string, error) {
	values["CONFIG"] = filepath.Join(values["DIR"], "config")
	expand := func(text string) string { return os.Expand(text, func(name string) string { return values[name] }) }
	for name, content := range g.files {
		if err := os.WriteFile(filepath.Join(values["DIR"], name), content, 0o600); err != nil {
			return nil, err
		}
	}
	var command []string
	for _, word := range g.command {
		command = append(command, expand(word))
	}
	return command, os.WriteFile(values["CONFIG"], []byte(expand(g.config)), 0o600)
}
