// Command middleware is the benchmark's Go peer: the official x402 middleware
// in front of a reverse proxy that pools its connections and buffers.
// It charges 0.01 USDC for POST /paid and records nothing.
package main

import (
	"flag"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"

	x402http "github.com/x402-foundation/x402/go/v2/http"
	"github.com/x402-foundation/x402/go/v2/http/nethttp"
	exact "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/server"
)

const network = "eip155:84532"

func main() {
	listen := flag.String("listen", "", "address to listen on")
	backend := flag.String("backend", "", "URL of the backend")
	facilitator := flag.String("facilitator", "", "URL of the facilitator")
	payTo := flag.String("pay-to", "", "the merchant's address")
	cert := flag.String("cert", "", "file of the certificate, to serve over TLS")
	key := flag.String("key", "", "file of the certificate's key")
	flag.Parse()
	// The SDK takes an empty facilitator URL to mean a public service.
	if *listen == "" || *backend == "" || *facilitator == "" || *payTo == "" {
		log.Fatal("-listen, -backend, -facilitator and -pay-to are all required")
	}
	upstream, err := url.Parse(*backend)
	if err != nil {
		log.Fatal(err)
	}

	transport := &http.Transport{MaxIdleConnsPerHost: 256}
	charge := nethttp.X402Payment(nethttp.Config{
		Routes: x402http.RoutesConfig{"POST /paid": {
			Accepts: x402http.PaymentOptions{{Scheme: "exact", Network: network, Price: "$0.01", PayTo: *payTo}},
		}},
		Facilitator:            x402http.NewFacilitatorClient(&x402http.FacilitatorConfig{URL: *facilitator, HTTPClient: &http.Client{Transport: transport}}),
		Schemes:                []nethttp.SchemeConfig{{Network: network, Server: exact.NewExactEvmScheme()}},
		SyncFacilitatorOnStart: true,
	})
	proxy := &httputil.ReverseProxy{
		Rewrite:    func(r *httputil.ProxyRequest) { r.SetURL(upstream); r.SetXForwarded() },
		Transport:  transport,
		BufferPool: &buffers{sync.Pool{New: func() any { return new(buffer) }}},
	}
	server := &http.Server{Addr: *listen, Handler: charge(proxy), ReadHeaderTimeout: time.Minute}
	if *cert != "" {
		log.Fatal(server.ListenAndServeTLS(*cert, *key))
	}
	log.Fatal(server.ListenAndServe())
}

type (
	buffer  [32 << 10]byte
	buffers struct{ pool sync.Pool }
)

func (b *buffers) Get() []byte     { return b.pool.Get().(*buffer)[:] }
func (b *buffers) Put(used []byte) { b.pool.Put((*buffer)(used)) }
