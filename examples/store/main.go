// Command store runs the example shop's backend. See the Caddyfile beside it.
package main

import (
	"cmp"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/examples/store/shop"
)

func main() {
	handler := shop.New(cmp.Or(os.Getenv("SHOP_KEY"), shop.SandboxKey))
	server := &http.Server{Addr: cmp.Or(os.Getenv("STORE"), "127.0.0.1:9100"), Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	log.Printf("the shop listens on %s", server.Addr)
	log.Fatal(server.ListenAndServe())
}
