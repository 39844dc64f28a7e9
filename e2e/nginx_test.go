package e2e

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/need"
)

// nginxCommand prepares nginx with one server block, and its default buffers.
func nginxCommand(t *testing.T, bed *testbed.Bed, server string) *exec.Cmd {
	config := bed.WriteFile("nginx.conf", `daemon off; master_process off; pid nginx.pid; events {}
		http {
			access_log off; client_body_temp_path tmp; proxy_temp_path tmp;
			fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
			server { `+server+` }
		}`)
	return interopCommand(t, need.Program(t, "nginx", "/usr/sbin/nginx"), "-p", bed.Dir, "-e", "stderr", "-c", config)
}

// startListening starts a server that ends with the test, and waits for it.
func startListening(t *testing.T, bed *testbed.Bed, server *exec.Cmd, addr string) {
	t.Helper()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // it is killed when the test ends
	bed.Eventually(server.Path+" to listen", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
}

// behindNginx returns the URL of an nginx in front of the gateway.
func behindNginx(t *testing.T, bed *testbed.Bed) string {
	t.Helper()
	addr := bed.FreeAddr()
	server := fmt.Sprintf("listen %s; location / { proxy_pass %s; }", addr, bed.URL)
	startListening(t, bed, nginxCommand(t, bed, server), addr)
	return "http://" + addr
}

// listedRails puts three challenges and a listing in each 402.
const listedRails = "rail x402 {\n{$X402_KEYS}\nbazaar on\n}\nrail mpp\n{$RAIL_STRIPE}\n" + interopPrices + "\n"

func TestNginxPassesALongListingAndItsSale(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	var fields strings.Builder
	for i := range 30 {
		fmt.Fprintf(&fields, "field%d string %q\n", i, strings.Repeat("word ", 20))
	}
	description := strings.Repeat("😀", 500)
	site := listedRails + "capability long {\nroute POST /long\ndescription " + description + "\ninput {\n" + fields.String() + "}\n}"
	bed.Start(testbed.Shop(site))
	call := buyer.NewRequest("POST", behindNginx(t, bed)+"/long?field1="+strings.Repeat("x", 400), "")
	call = call.WithHeader("Origin", "https://app.example.com")

	res := bed.Send(call)
	bed.Expect(res, 402, "payment_required")
	if res.Body.Get("accepts.0.description") != description {
		t.Errorf("the body lacks the whole description: %s", res.Body)
	}
	for _, pay := range []buyer.Method{bed.Wallet.MPP, bed.Card.MPP, bed.Wallet.X402} {
		bed.Expect(bed.Buy(call, pay), 200, "")
	}
	bed.ExpectTotals(3, 3)
	const lastField = "extensions.bazaar.schema.properties.input.properties.body.properties.field29.description"
	sent := buyer.JSON(bed.Facilitator.Settle.Last().Body).At("paymentPayload")
	if sent.Get(lastField) == "" || sent.Get("resource.description") != description {
		t.Errorf("the facilitator lacks the whole listing: %s", sent)
	}

	bed.Reload(testbed.Shop("max_challenge 16KiB\n" + site))
	if got := bed.Send(bed.Post("/long", "")).Decoded("Payment-Required"); got.Get(lastField) == "" {
		t.Errorf("with more room, the header is %s", got)
	}
}

func TestNginxPassesTheListingOfALongRoute(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	const identifier = `{"type":"string","pattern":"^[A-Z]{2}[0-9a-f]{32}$"}`
	var path string
	var fields []string
	for _, name := range []string{"Organization", "Recording", "Transcription", "Attachment"} {
		path += "/" + name + "s/{" + name + "Id}"
		fields = append(fields, `"`+name+`Id":`+identifier)
	}
	const tight = "max_challenge 3900\n" // too little for the listing beside the identifier's whole schema
	bed.Start(testbed.Shop(tight + listedRails + "capability FetchRecordingTranscriptionAttachment {\nroute GET /2026-01-31" + path + "/Data.json" +
		"\ninput `{\"properties\":{" + strings.Join(fields, ",") + "}}`\n}"))

	res := bed.Send(buyer.NewRequest("GET", behindNginx(t, bed)+"/2026-01-31"+path+"/Data.json", ""))
	bed.Expect(res, 402, "payment_required")
	mcpExpect(t, res.Decoded("Payment-Required").At("extensions"),
		"bazaar.info.input.method", "GET", "payment-identifier", `{"info":{"required":false},"schema":{"type":"object"}}`)
}

func TestNginxOffersThatAreTooLongAreReported(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	const warning = "the offers alone"
	const goods = "capability one {\nroute GET /one\n}\n"
	if out := bed.Validate(testbed.Shop(listedRails + goods)); out.Exit != 0 || strings.Contains(out.Stderr, warning) {
		t.Errorf("with three offers: %s", out)
	}
	many := listedRails + goods
	for _, currency := range strings.Fields("EUR GBP CAD AUD CHF NZD SGD") {
		many += "price 5.00 " + currency + "\n"
	}
	if out := bed.Validate(testbed.Shop(many)); out.Exit != 0 || !strings.Contains(out.Stderr, warning) {
		t.Errorf("with ten offers: %s", out)
	}
	bed.Start(testbed.Shop(many))
	for _, check := range doctorExpect(t, bed.Caddy, []string{"--url", behindNginx(t, bed)}, "fail route GET /one") {
		if check.Name == "route GET /one" && !strings.Contains(check.Remedy, "proxy_buffer_size") {
			t.Errorf("the doctor says: %+v", check)
		}
	}
}

func TestNginxLetsAStreamFlow(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	firstWasRead := make(chan struct{})
	bed.Backend.Handle(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: first\n\n")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-firstWasRead:
		case <-r.Context().Done():
		}
	})
	defer close(firstWasRead)
	bed.Start(testbed.Shop("{$RAIL_X402}\ncapability events {\nroute GET /events\nprice 0.08 USDC\nidle_timeout 10m\n}"))

	// The backend ends only after the first event has been read, so a proxy that waits for the end fails the test.
	res, err := buyer.NewRequest("GET", behindNginx(t, bed)+"/events", "").OpenPaid(t.Context(), bed.Wallet.X402)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	if line, err := bufio.NewReader(res.Body).ReadString('\n'); line != "data: first\n" {
		t.Errorf("read %q: %v", line, err)
	}
	bed.ExpectTotals(1, 1)
}
