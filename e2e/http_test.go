package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// x402Shop starts a shop with the x402 rail and a default price. In lines, ' stands for a backtick.
func x402Shop(t *testing.T, lines string) *testbed.Bed {
	t.Helper()
	t.Parallel()
	return crowdShop(t, lines)
}

// crowdShop is x402Shop for a test that sends hundreds of calls at once. It runs
// alone, so that the last of them is served within the gateway's time limits.
func crowdShop(t *testing.T, lines string) *testbed.Bed {
	t.Helper()
	bed := testbed.New(t)
	bed.Start(testbed.Shop("{$RAIL_X402}\nprice 0.08 USDC\n" + strings.ReplaceAll(lines, "'", "`")))
	return bed
}

func rawStatus(t *testing.T, bed *testbed.Bed, method, target string) int {
	t.Helper()
	status, _ := rawAnswer(t, bed, method, target)
	return status
}

func TestHTTPOneProofManyTimesAtOnce(t *testing.T) {
	bed := crowdShop(t, "capability a {\nroute POST /a\n}")
	call := bed.Post("/a", `{}`)
	for round, pay := range []buyer.Method{bed.Wallet.X402, bed.Wallet.X402V1} {
		calls := make([]buyer.Request, 200)
		proof := bed.Prove(call, pay)
		for i := range calls {
			calls[i] = call.With(proof)
		}
		originals := 0
		for _, res := range bed.SendAll(calls...) {
			if res.Status == 200 && res.Header.Get("Idempotent-Replayed") == "" {
				originals++
			} else if res.Status != 200 && res.Status != 409 || res.Challenged() {
				t.Fatalf("want a replay or 409: %s", res)
			}
		}
		if originals != 1 {
			t.Errorf("%d answers were not replays", originals)
		}
		bed.ExpectTotals(round+1, round+1)
	}
}

func TestHTTPNoSpellingOfAPricedPathIsFree(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(`{$SITE} {
		rewrite /old/report /hidden
		rewrite /alias /v1/report
		agent_commerce {
			{$RAIL_X402}
			pass *
			price 0.08 USDC
			capability report {
				route GET /v1/report
				backend GET /internal/report
			}
			capability old {
				route GET /old/report
			}
			capability item {
				route GET /v1/items/{id}/secret
			}
			capability files {
				route GET /files/{path...}
			}
			capability book {
				route GET /book/
			}
			capability page {
				route GET /page/index.html
			}
			capability premium {
				route GET /free/premium
			}
			capability free {
				route GET /free/{name}
				price free
			}
		}
		reverse_proxy {$BACKEND}
	}`)
	for _, target := range strings.Fields(`/v1/report /v1/report/ //v1/report /v1//report /V1/Report /v1/./report /x/../v1/report
		/x/%2e%2e/v1/report /x/%252e%252e/v1/report /x/..;/v1/report /v1%2freport /v1%252Freport /v1\report /v1%5creport /v1/%72eport
		/v1/report;a=b /v1;a/report /v1/report. /v1/report%20 /v1/report.json /v1/report%00x /v1/report%3Fx /v1/report%23x
		/internal/report /INTERNAL/report/ /alias /old/report /v1/items/7/secret /v1/items/a%2Fb/secret /v1/items/../secret
		/v1/items/7/%C5%BFecret /files /files/ /files/a/b /FILES/a /book/index.html /page/ http://other.example/v1/report/
		/free/premium /free/Premium /free/premium. /free/premium.json /free/premium;x /free/%2570remium /free/.. /free/..%2Fv1%2Freport /free/a%5Cb`) {
		for _, method := range []string{"GET", "HEAD", "POST", "PROPFIND"} {
			status := rawStatus(t, bed, method, target)
			// Under another method, a path that only the free capability matches is other traffic.
			if otherTraffic := target == "/free/.." || target == "/free/a%5Cb"; status < 400 && !otherTraffic && !strings.HasPrefix(target, "http:") {
				t.Errorf("%s %s got %d", method, target, status)
			}
		}
	}
	for _, r := range bed.Backend.Requests() {
		if r.Method == "GET" || !strings.HasPrefix(r.URL.Path, "/free/") {
			t.Errorf("the backend got %s %s", r.Method, r.URL)
		}
	}
	for _, target := range []string{"/", "/v1/reports", "/v1/items/7", "/filesystem", "/free/basic", "/docs/v1/report"} {
		if status := rawStatus(t, bed, "GET", target); status != 200 {
			t.Errorf("GET %s got %d", target, status)
		}
	}
}

func TestHTTPIsClosedByDefault(t *testing.T) {
	bed := x402Shop(t, "capability a {\nroute GET /a\n}")
	for _, call := range []buyer.Request{bed.Get("/other"), bed.Post("/a", `{}`)} {
		bed.Expect(bed.Send(call), 404, "not_found")
	}
	proof := bed.Prove(bed.Get("/a"), bed.Wallet.X402)
	if res := bed.Send(bed.Request("HEAD", "/a", "").With(proof)); res.Status != 402 || res.Header.Get("Agent-Payment-Mode") != "test" || res.Header.Get("Cache-Control") != "no-store" {
		t.Errorf("HEAD got %s", res)
	}
	bed.ExpectTotals(0, 0)
}

func TestHTTPInputIsCheckedBeforePayment(t *testing.T) {
	bed := x402Shop(t, `max_body 64KiB
		capability a {
			route POST /a/{id}
			input '{"type":"object","properties":{"id":{"type":"integer"},"n":{"type":"number","minimum":1,"maximum":9},"on":{"type":"boolean"},
				"tags":{"type":"array","items":{"type":"integer"}},"mail":{"type":"string","format":"email"},"any":{}}}'
		}`)
	form := func(body string) buyer.Request {
		return bed.Post("/a/1", body).WithHeader("Content-Type", "application/x-www-form-urlencoded")
	}
	for _, call := range []buyer.Request{
		bed.Post("/a/1?n=2.5&on=true&tags=1&tags=2", ""), bed.Post("/a/1?tags=1", `{"id":1}`), form("n=3&mail=a%40example.com"),
		bed.Post("/a/1", "\uFEFF{\r\n\"n\": 1\r\n}\r\n"), bed.Post("/a/%7Bid%7D", ""),
	} {
		bed.Expect(bed.Send(call), 402, "payment_required")
	}

	proof := bed.Prove(bed.Post("/a/1", ""), bed.Wallet.X402)
	for cause, call := range map[string]buyer.Request{
		"id: expected integer":   bed.Post("/a/x", ""),
		"n: must be <= 9":        bed.Post("/a/1?n=10", ""),
		"n: expected number":     bed.Post("/a/1?n=1&n=99", ""),
		"tags/1":                 bed.Post("/a/1?tags=1&tags=x", ""),
		"email":                  form("mail=nobody"),
		"more than one":          bed.Post("/a/1?n=1", `{"n":2}`),
		"id: is given":           bed.Post("/a/1", `{"id":2}`),
		"duplicate":              bed.Post("/a/1", `{"n":99,"n":1}`),
		"letter case":            bed.Post("/a/1", `{"N":99}`),
		"brackets":               bed.Post("/a/1?n[]=99", ""),
		"cannot be checked":      bed.Post("/a/1", `{"n":99}`).WithHeader("Content-Type", "text/plain"),
		"application/json":       form(`{"n":99}`),
		"uncompressed":           bed.Post("/a/1", `{"n":1}`).WithHeader("Content-Encoding", "gzip"),
		"must be a JSON object":  bed.Post("/a/1", `[1]`),
		"after the value":        bed.Post("/a/1", `{"n":1}{"n":99}`),
		"exponent":               bed.Post("/a/1", `{"n":1e9999999}`),
		"longer than":            bed.Post("/a/1", `{"n":`+strings.Repeat("1", 300)+`}`),
		"deeper than":            bed.Post("/a/1", `{"any":`+strings.Repeat("[", 100)+strings.Repeat("]", 100)+`}`),
		"malformed":              bed.Post("/a/1?n=1;n=99", ""),
		"another route's method": bed.Post("/a/1?_method=DELETE", ""),
	} {
		res := bed.Send(call.With(proof))
		if bed.Expect(res, 400, "input_invalid"); !strings.Contains(res.Body.Get("detail"), cause) {
			t.Errorf("want %q in %s", cause, res.Body)
		}
	}
	bed.Expect(bed.Send(bed.Post("/a/1", `{"any":"`+strings.Repeat("x", 64<<10)+`"}`).With(proof)), 413, "input_too_large")
	if bed.ExpectTotals(0, 0); bed.Facilitator.Verify.Count() != 0 {
		t.Error("invalid input reached the facilitator")
	}
}

func TestHTTPForwardsTheCallersBytes(t *testing.T) {
	bed := x402Shop(t, `capability json {
			route PUT /json/{file}
		}
		capability upload {
			route POST /upload
			input {
				picture file required
				width integer
			}
		}
		capability moved {
			route GET /moved/{id}
			backend POST /v2/things
		}`)
	binary := []byte{0, 0xff, 0xfe, '\r', '\n'}
	bed.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "image/png")
		w.WriteHeader(201)
		_, _ = w.Write(binary)
	})
	upload := func() buyer.Request {
		var body bytes.Buffer
		form := multipart.NewWriter(&body)
		part, _ := form.CreateFormFile("picture", "a.png")
		_, _ = part.Write(binary)
		_ = form.WriteField("width", "12")
		_ = form.Close()
		return bed.Post("/upload", body.String()).WithHeader("Content-Type", form.FormDataContentType())
	}

	var proof buyer.Proof
	for _, call := range []buyer.Request{bed.Request("PUT", "/json/a%20b?z=1&a=%7Benv.HOME%7D", `{ "big": 12345678901234567890123.10 }`), upload()} {
		proof = bed.Prove(call, bed.Wallet.X402)
		res := bed.Send(call.With(proof))
		got := bed.Backend.Last()
		if res.Status != 201 || !bytes.Equal(res.Body, binary) || res.Header.Get("Content-Type") != "image/png" {
			t.Errorf("the buyer got %s", res)
		}
		if bed.URL+got.URL.RequestURI() != call.URL || !bytes.Equal(got.Body, call.Body) || got.Header.Get("Content-Type") != call.Header.Get("Content-Type") {
			t.Errorf("the backend got %s %q", got.URL, got.Body)
		}
	}
	if res := bed.Send(upload().With(proof)); res.Header.Get("Idempotent-Replayed") != "true" || !bytes.Equal(res.Body, binary) {
		t.Errorf("the same upload with another boundary got %s", res)
	}

	bed.Buy(bed.Get("/moved/7?q=x"), bed.Wallet.X402)
	if got := bed.Backend.Last(); got.Method != "POST" || got.URL.RequestURI() != "/v2/things" || string(got.Body) != `{"id":"7","q":"x"}` {
		t.Errorf("the backend got %s %s %s", got.Method, got.URL, got.Body)
	}
	bed.ExpectTotals(3, 3)
}

func TestHTTPHeadersEachWay(t *testing.T) {
	bed := x402Shop(t, `backend_header X-Service-Key secret
		pass /open
		forward_headers X-Tenant
		capability paid {
			route GET /paid
		}
		capability free {
			route GET /free
			price free
		}`)
	bed.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
		for _, name := range []string{"Cache-Control", "CDN-Cache-Control", "Surrogate-Control"} {
			w.Header().Set(name, "public, max-age=600")
		}
		w.Header().Set("Agent-Receipt", "forged")
		w.Header().Set("X-Own", "kept")
	})
	dress := func(call buyer.Request) buyer.Request {
		for _, name := range strings.Fields("Agent-Payer Agent_Payer X-HTTP-Method-Override Range If-None-Match X-Other X-Tenant X-Api-Key Traceparent Idempotency-Key") {
			call = call.WithHeader(name, "mine")
		}
		return call
	}
	seen := func(names string) (values string) {
		for _, name := range strings.Fields(names) {
			values += bed.Backend.Last().Header.Get(name) + ","
		}
		return values
	}

	proof := bed.Prove(bed.Get("/paid"), bed.Wallet.X402)
	res := bed.Send(dress(bed.Get("/paid")).With(proof))
	if got := seen("Agent_Payer X-HTTP-Method-Override Range If-None-Match X-Other Payment-Signature X-Tenant X-Api-Key Traceparent X-Service-Key"); got != ",,,,,,mine,mine,mine,secret," {
		t.Errorf("a paid call forwarded %s", got)
	}
	if got, want := seen("Agent-Payer Agent-Request-Id"), bed.Wallet.Address.Hex()+","+bed.Receipt(res).Get("requestId")+","; !strings.EqualFold(got, want) || len(seen("Idempotency-Key")) < 20 {
		t.Errorf("the backend was told %s, want %s", got, want)
	}
	if h := res.Header; h.Get("Cache-Control") != "private, no-store" || h.Get("CDN-Cache-Control")+h.Get("Surrogate-Control") != "" || h.Get("X-Own") != "kept" {
		t.Errorf("the buyer got %v", h)
	}

	for path, key := range map[string]string{"/free": "secret", "/open": ""} {
		res := bed.Send(dress(bed.Get(path)).With(proof))
		if got := seen("Agent-Payer X-HTTP-Method-Override Payment-Signature Range X-Other X-Service-Key"); got != ",,,mine,mine,"+key+"," {
			t.Errorf("%s forwarded %s", path, got)
		}
		if res.Header.Get("Cache-Control") != "public, max-age=600" {
			t.Errorf("%s answered %v", path, res.Header)
		}
	}
	bed.ExpectTotals(3, 1)
}

func TestHTTPBrowserBuyer(t *testing.T) {
	bed := x402Shop(t, "capability a {\nroute POST /a\n}")
	const asked = "payment-signature,access-control-expose-headers"
	res := bed.Send(bed.Request("OPTIONS", "/a", "").WithHeader("Origin", "https://app.example").
		WithHeader("Access-Control-Request-Method", "POST").WithHeader("Access-Control-Request-Headers", asked))
	if res.Status != 204 || res.Header.Get("Access-Control-Allow-Headers") != asked || res.Header.Get("Access-Control-Allow-Origin") != "*" {
		t.Errorf("the preflight got %s", res)
	}
	call := bed.Post("/a", `{}`).WithHeader("Origin", "https://app.example")
	for _, res := range []*buyer.Response{bed.Send(call), bed.Buy(call, bed.Wallet.X402)} {
		exposed := res.Header.Get("Access-Control-Expose-Headers")
		if res.Header.Get("Access-Control-Allow-Origin") != "*" || !strings.Contains(exposed, "Payment-Required") || !strings.Contains(exposed, "Payment-Response") {
			t.Errorf("a page cannot read %v", res.Header)
		}
	}
	bed.ExpectTotals(1, 1)
}

func TestHTTPResourceURLIgnoresUntrustedHeaders(t *testing.T) {
	bed := x402Shop(t, "capability a {\nroute GET /a\n}")
	call := bed.Get("/a?x=1").WithHeader("X-Forwarded-Host", "other.example").WithHeader("X-Forwarded-Proto", "https")
	if got := bed.Send(call).Decoded("Payment-Required").Get("resource.url"); got != call.URL {
		t.Errorf("the resource is %s", got)
	}
	bed.Reload(testbed.Shop("{$RAIL_X402}\npublic_url https://api.example.com/\ncapability a {\nroute GET /a\nprice 1 USDC\n}"))
	if got := bed.Send(call).Decoded("Payment-Required").Get("resource.url"); got != "https://api.example.com/a?x=1" {
		t.Errorf("the resource is %s", got)
	}
}

func TestHTTPChargeOn(t *testing.T) {
	bed := x402Shop(t, "capability a {\nroute POST /a\ncharge_on 303\n}")
	bed.Backend.Once(fault.Answer(303, `{}`))
	if res := bed.Buy(bed.Post("/a", `{}`), bed.Wallet.X402); res.Status != 303 || bed.Receipt(res).Get("delivery.status") != "delivered" {
		t.Errorf("got %s", res)
	}
	bed.ExpectTotals(1, 1)
}

func TestHTTPNothingBehindTheGatewayIsNotCharged(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Setenv("NOBODY", bed.FreeAddr())
	bed.Start(`{$SITE} {
		agent_commerce {
			{$RAIL_X402}
			capability a {
				route GET /{what}
				price 0.08 USDC
			}
		}
		reverse_proxy /down {$NOBODY}
		error /gone 410
	}`)
	bed.Expect(bed.Buy(bed.Get("/unhandled"), bed.Wallet.X402), 502, "backend_failed")
	bed.Expect(bed.Buy(bed.Get("/down"), bed.Wallet.X402), 502, "backend_failed")
	bed.Expect(bed.Buy(bed.Get("/gone"), bed.Wallet.X402), 410, "")
	bed.ExpectTotals(0, 0)
}

func TestHTTPDroppedConnectionDoesNotRepeatAPost(t *testing.T) {
	bed := x402Shop(t, "capability a {\nroute POST /a\n}\ncapability warm {\nroute GET /warm\nprice free\n}")
	for _, body := range []string{"", `{"a":1}`} {
		bed.Send(bed.Get("/warm")) // Go resends only on a reused connection
		before := bed.Backend.Count()
		bed.Backend.Once(fault.Drop)
		bed.Expect(bed.Buy(bed.Post("/a", body), bed.Wallet.X402), 502, "backend_failed")
		if bed.ExpectTotals(before+1, 0); bed.Backend.Last().Header.Get("Idempotency-Key") == "" {
			t.Error("the backend got no key")
		}
	}
}

func TestHTTPShedsLoadBeforePayment(t *testing.T) {
	bed := x402Shop(t, "max_in_flight 1\ncapability a {\nroute GET /a\n}")
	hold, release := fault.Hold()
	defer release()
	bed.Backend.Once(hold)
	first := bed.Begin(bed.Paid(bed.Get("/a"), bed.Wallet.X402))
	bed.Eventually("the first run", func() bool { return bed.Backend.Count() == 1 })
	bed.Expect(bed.Buy(bed.Get("/a?second"), bed.Wallet.X402), 503, "unavailable")
	release()
	bed.Expect(first(), 200, "")
	bed.ExpectTotals(1, 1)
}

// openPaid buys a call, and leaves its body to be read.
func openPaid(t *testing.T, bed *testbed.Bed, call buyer.Request) (*http.Response, *buyer.Response) {
	t.Helper()
	res, err := call.OpenPaid(t.Context(), bed.Wallet.X402)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = res.Body.Close() })
	return res, &buyer.Response{Status: res.StatusCode, Header: res.Header}
}

func TestHTTPStreams(t *testing.T) {
	bed := x402Shop(t, "capability a {\nroute GET /{how}\n}\ncapability stalls {\nroute GET /stalls\nidle_timeout 1s\n}")
	more := make(chan struct{})
	bed.Backend.Handle(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/large" {
			_, _ = w.Write(bytes.Repeat([]byte("x"), 9<<20))
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: 1\n")
		w.(http.Flusher).Flush()
		select {
		case <-more:
			fmt.Fprint(w, "data: 2\n")
		case <-r.Context().Done():
		}
	})
	expect := func(head *buyer.Response, want string) {
		t.Helper()
		if r := bed.Receipt(head); r.Get("payment.status")+" "+r.Get("delivery.status") != want {
			t.Errorf("want %s: %s", want, r)
		}
	}

	res, head := openPaid(t, bed, bed.Get("/whole"))
	lines := bufio.NewReader(res.Body)
	if line, err := lines.ReadString('\n'); line != "data: 1\n" || bed.Facilitator.Settle.Count() != 1 {
		t.Fatalf("the first event is %q, %v", line, err)
	}
	more <- struct{}{}
	if rest, err := io.ReadAll(lines); string(rest) != "data: 2\n" || err != nil {
		t.Errorf("the rest is %q, %v", rest, err)
	}
	expect(head, "settled delivered")

	res, head = openPaid(t, bed, bed.Get("/stalls"))
	if _, err := io.ReadAll(res.Body); err == nil {
		t.Error("a stalled stream ended as if complete")
	}
	expect(head, "settled undelivered")

	res, head = openPaid(t, bed, bed.Get("/left"))
	_ = res.Body.Close()
	expect(head, "settled delivered")

	res, head = openPaid(t, bed, bed.Get("/large"))
	if n, err := io.Copy(io.Discard, res.Body); n != 9<<20 || err != nil {
		t.Errorf("got %d bytes, %v", n, err)
	}
	expect(head, "settled delivered")

	bed.Facilitator.Settle.Once(fault.Answer(200, `{"success":false,"errorReason":"insufficient_funds"}`))
	if res := bed.Buy(bed.Get("/refused"), bed.Wallet.X402); res.Code() != "payment_refused" || strings.Contains(res.String(), "data:") {
		t.Errorf("a refused stream gave %s", res)
	}
	bed.ExpectTotals(5, 4)
}

func TestHTTPLargeBodiesDoNotWaitForEachOthersBackend(t *testing.T) {
	bed := x402Shop(t, "timeout 5m\ncapability a {\nroute POST /a\n}")
	call := bed.Post("/a", strings.Repeat("x", 22<<20)).WithHeader("Content-Type", "text/plain")
	hold, release := fault.Hold()
	defer release()
	bed.Backend.Handle(func(http.ResponseWriter, *http.Request) {})
	bed.Backend.Set(hold)
	var answers []func() *buyer.Response
	for range 3 { // more in all than is checked at once
		answers = append(answers, bed.Begin(bed.Paid(call, bed.Wallet.X402)))
	}
	bed.Eventually("three runs at once", func() bool { return bed.Backend.Count() == 3 })
	release()
	for _, answer := range answers {
		bed.Expect(answer(), 200, "")
	}
	bed.ExpectTotals(3, 3)
}
