package x402

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

const (
	merchant = "0x209693Bc6afc0C5328bA36FaF03C514EF312287C"
	payer    = "0x857b06519E91e3A54538791bDbb0E22373e36b66"
	usdc     = "0x036CbD53842c5426634e7929541eC2318f3dCF7e"
	nonce    = "0xf3746613c2d920b5fdabc0856f2aeb2d4f88ee6037b8cc5d04a71a4462f13480"
	ticket   = "tickettickettickettickettickette"
)

// shop is the rail in front of a facilitator that approves everything.
type shop struct {
	*Rail
	asked atomic.Pointer[[]byte] // the facilitator's last request
}

func newShop(t testing.TB, lines string) *shop {
	s := &shop{Rail: new(Rail)}
	facilitator := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.asked.Store(&body)
		_, _ = io.WriteString(w, `{"isValid":true}`)
	}))
	t.Cleanup(facilitator.Close)
	d := caddyfile.NewTestDispenser("x402 {\npay_to " + merchant + "\nfacilitator " + facilitator.URL + "\n" + lines + "\n}")
	if err := errors.Join(s.UnmarshalCaddyfile(d), s.Provision(caddy.Context{})); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *shop) offer(t testing.TB, c pipeline.Capability, flow pipeline.Flow) pipeline.Offer {
	if c.Route.IsZero() {
		c.Route = route.MustParse("POST", "/verify")
	}
	offer, err := s.Offer(pipeline.Terms{
		Capability: &c, Prices: []money.Price{{Amount: 80_000_000, Currency: "USDC"}},
		Flow: flow, Needed: 90 * time.Second, Lifetime: 270 * time.Second,
	})
	if err != nil {
		t.Fatal(err)
	}
	return offer
}

func call(carrier pipeline.Carrier, url string) *pipeline.Request {
	return &pipeline.Request{Carrier: carrier, URL: url, Caller: &pipeline.Caller{BaseURL: "https://shop.example"}}
}

func paying(payment string) *pipeline.Request {
	req := call(pipeline.Headers, "https://shop.example/verify?private=input")
	req.Wire.AddHeader(proofHeader, base64.StdEncoding.EncodeToString([]byte(payment)))
	return req
}

// roomyHeader is the length that these tests allow the header.
const roomyHeader = 7240

// answer takes both of the pipeline's steps.
func answer(offer pipeline.Offer, req *pipeline.Request, c pipeline.Challenge) (to pipeline.Wire) {
	offer.Challenge(req, c, &to)
	offer.(pipeline.Fitter).Fit(req, c, roomyHeader-len(to.Header.Get(challengeHeader)), &to)
	return to
}

// register compiles a capability's schemas.
func register(t testing.TB, c *pipeline.Capability) error {
	p, err := pipeline.New(pipeline.Config{})
	if err != nil {
		t.Fatal(err)
	}
	c.ID = "listed"
	return p.Register(c)
}

func schemaOrNil(text string) []byte {
	if text == "" {
		return nil
	}
	return []byte(text)
}

func challenge(offer pipeline.Offer, req *pipeline.Request, code pipeline.Code, detail string) (to pipeline.Wire, header []byte) {
	to = answer(offer, req, pipeline.Challenge{Ticket: ticket, Problem: pipeline.NewProblem(code, "%s", detail)})
	header, _ = base64.StdEncoding.Strict().DecodeString(to.Header.Get(challengeHeader))
	return to, header
}

// at returns the JSON at a path of object keys.
func at(document []byte, path ...string) string {
	for _, key := range path {
		var object map[string]jsontext.Value
		_ = json.Unmarshal(document, &object)
		document = object[key]
	}
	return string(document)
}

const accepted = `{"scheme":"exact","network":"eip155:84532","amount":"80000","asset":"` + usdc + `","payTo":"` + merchant +
	`","maxTimeoutSeconds":270,"extra":{"name":"USDC","version":"2"}}`

func payload(expiresIn int64) string {
	return fmt.Sprintf(`{"signature":"0xabcd","authorization":{"from":%q,"to":%q,"value":"80000","validAfter":"0","validBefore":"%d","nonce":%q}}`,
		payer, merchant, time.Now().Unix()+expiresIn, nonce)
}

func paymentV2(payload, extensions string) string {
	return `{"x402Version":2,"accepted":` + accepted + `,"payload":` + payload + `,"extensions":{` + extensions + `}}`
}

func paymentV1(payload string) string {
	return `{"x402Version":1,"scheme":"exact","network":"base-sepolia","payload":` + payload + `}`
}

func TestChallengeSpeaksBothVersions(t *testing.T) {
	s := newShop(t, "network base-sepolia arbitrum-sepolia\nbazaar on")
	// Each length of schema gives the base64 another padding.
	for _, input := range []string{`{"title":"a"}`, `{"title":"ab"}`, `{"title":"abc"}`} {
		offer := s.offer(t, pipeline.Capability{Description: `"R&D"`, Input: []byte(input)}, pipeline.Authorization)
		to, header := challenge(offer, call(pipeline.Headers, `https://shop.example/verify?q="`), pipeline.PaymentRequired, "Pay.")
		if !strings.HasPrefix(at(header, "accepts"), "["+accepted+`,{"scheme":"exact","network":"eip155:421614"`) ||
			at(header, "resource") != `{"description":"\"R&D\"","url":"https://shop.example/verify?q=\""}` ||
			at(header, "extensions", ticketExtension, "info", "ticket") != `"`+ticket+`"` ||
			at(header, "extensions", "bazaar", "info", "input", "method") != `"POST"` {
			t.Errorf("header: %s", header)
		}
		body := pipeline.NewProblem(pipeline.PaymentRequired, "").Document(to.Body)
		want := `[{"scheme":"exact","network":"base-sepolia","maxAmountRequired":"80000","asset":"` + usdc + `","payTo":"` + merchant +
			`","maxTimeoutSeconds":270,"extra":{"name":"USDC","version":"2"},"description":"\"R&D\"","mimeType":"","resource":"https://shop.example/verify?q=\""}]`
		if at(body, "x402Version") != "1" || at(body, "accepts") != want {
			t.Errorf("body: %s", body)
		}
	}
}

func TestChallengeVariants(t *testing.T) {
	offer := newShop(t, "network arbitrum-sepolia\nbazaar off").offer(t, pipeline.Capability{}, pipeline.Upfront)
	to, header := challenge(offer, call(pipeline.Headers|pipeline.Metadata, "https://shop.example/mcp"), pipeline.PaymentRequired, "Pay.")
	body := pipeline.NewProblem(pipeline.PaymentRequired, "").Document(to.Body)
	switch {
	case !bytes.Contains(header, []byte(`"paymentFlow":"upfront"`)), at(header, "extensions", "bazaar") != "":
		t.Errorf("header: %s", header)
	case !bytes.Equal(header, to.Meta[ChallengeKey]):
		t.Errorf("metadata: %s", to.Meta)
	case at(body, "x402Version") != "2" || at(body, "accepts") != at(header, "accepts"):
		t.Errorf("without a version 1 network, the body is %s", body)
	}

	req := call(pipeline.Headers|pipeline.Metadata, "https://shop.example/mcp")
	req.Rail = name
	if to, _ := challenge(offer, req, pipeline.PaymentRefused, "No."); to.Header != nil || to.Meta[ChallengeKey] == nil {
		t.Errorf("a refusal is challenged again in metadata only, got %+v", to)
	}
	req.Rail = "stripe"
	if to, _ := challenge(offer, req, pipeline.PaymentRefused, "No."); to.Meta != nil {
		t.Errorf("another rail's refusal got %+v", to)
	}
}

func TestOnlyALiveSiteIsListedUnasked(t *testing.T) {
	const live = "live\nnetwork base {\nfacilitator https://127.0.0.1:1\nrpc https://127.0.0.1:1\n}"
	for lines, want := range map[string]bool{
		"network base-sepolia": false, "network base-sepolia\nbazaar on": true,
		live: true, live + "\nbazaar off": false,
	} {
		offer := newShop(t, lines).offer(t, pipeline.Capability{}, pipeline.Authorization)
		_, header := challenge(offer, call(pipeline.Headers, "https://shop.example/verify"), pipeline.PaymentRequired, "Pay.")
		if listed := at(header, "extensions", "bazaar") != ""; listed != want {
			t.Errorf("%s\ngot %s", lines, header)
		}
	}
}

func TestChallengeFitsItsHeader(t *testing.T) {
	s := newShop(t, "network base-sepolia sepolia polygon-amoy arbitrum-sepolia avalanche-fuji\nbazaar on")
	for _, fields := range []int{1, 20, 200, 5000} {
		properties := make([]string, fields)
		for i := range properties {
			properties[i] = fmt.Sprintf(`"f%d":{"type":"string","description":%q}`, i, strings.Repeat("long ", 30))
		}
		schema := []byte(`{"type":"object","properties":{` + strings.Join(properties, ",") + `}}`)
		for _, description := range []string{"Short.", strings.Repeat("😀", pipeline.MaxDescription)} {
			offer := s.offer(t, pipeline.Capability{Description: description, Input: schema, Output: schema}, pipeline.Upfront)
			for _, url := range []string{"/" + strings.Repeat("a", 480), "/?" + strings.Repeat("q", 9000), "/" + strings.Repeat("\x01", 400)} {
				to, header := challenge(offer, call(pipeline.Headers, "https://shop.example"+url), pipeline.PaymentInvalid, strings.Repeat("é", 2000))
				if size := len(to.Header.Get(challengeHeader)); size > 8000 || at(header, "resource", "url") == "" {
					t.Fatalf("%d fields: %d bytes: %s", fields, size, header)
				}
				listing := at(header, "extensions", "bazaar")
				if description == "Short." && (listing == "" || fields <= 20 && !strings.Contains(listing, `"f0"`)) {
					t.Errorf("%d fields: listing %s", fields, listing)
				}
			}
		}
	}
}

func TestListing(t *testing.T) {
	for _, c := range []struct{ method, path, input, output, info, template string }{
		{
			"GET", "/companies/{id}",
			`{"type":"object","properties":{"id":{"type":"integer","minimum":1},"lang":{"enum":["en","fr"]}},"required":["id","lang"],"additionalProperties":false}`, ``,
			`{"input":{"method":"GET","pathParams":{"id":1},"queryParams":{"lang":"en"},"type":"http"}}`, `"/companies/:id"`,
		},
		{
			"POST", "/verify",
			`{"$id":"https://shop.example/s","properties":{"who":{"$ref":"#/$defs/who"}},"required":["who"],"$defs":{"who":{"type":"string","examples":["acme"]}}}`,
			`{"type":"object","properties":{"ok":{"type":"boolean"}},"required":["ok"]}`,
			`{"input":{"body":{"who":"acme"},"bodyType":"json","method":"POST","type":"http"},"output":{"example":{"ok":false},"type":"json"}}`, ``,
		},
		{
			"POST", "/verify", `{"type":"object","properties":{"vat":{"type":"string","pattern":"^[0-9]{9}$"}},"required":["vat"]}`, ``,
			`{"input":{"body":{"vat":"111111111"},"bodyType":"json","method":"POST","type":"http"}}`, ``,
		},
		{ // Nothing is valid, so the example is a call with no input.
			"POST", "/verify", `{"properties":{"vat":false},"required":["vat"]}`, ``,
			`{"input":{"body":{},"bodyType":"json","method":"POST","type":"http"}}`, ``,
		},
		{
			"POST", "/batch", `{"properties":{"body":{"type":"array","items":{"type":"integer"}}},"required":["body"]}`, ``,
			`{"input":{"body":[1],"bodyType":"json","method":"POST","type":"http"}}`, ``,
		},
		{"GET", "/files/{path...}", ``, ``, `{"input":{"method":"GET","pathParams":{"path":"example"},"queryParams":{},"type":"http"}}`, `"/files/:path"`},
		{"PROPFIND", "/dav", ``, ``, ``, ``},
	} {
		capability := &pipeline.Capability{
			Route: route.MustParse(c.method, c.path), Input: schemaOrNil(c.input), Output: schemaOrNil(c.output),
		}
		if err := register(t, capability); err != nil {
			t.Fatal(err)
		}
		listing := routeListings(capability).within(listedChallenge)
		if at(listing, "info") != c.info || at(listing, "routeTemplate") != c.template {
			t.Errorf("%s %s: %s", c.method, c.path, listing)
		}
	}
}

func TestEverySpellingIsOnePayment(t *testing.T) {
	s := newShop(t, "network base-sepolia")
	offer := s.offer(t, pipeline.Capability{}, pipeline.Authorization)
	signed := payload(200)
	plain := paymentV2(signed, "")
	inMeta := func(value string) *pipeline.Request {
		req := call(pipeline.Metadata, "https://shop.example/mcp")
		req.Wire.SetMeta(ProofKey, []byte(value))
		return req
	}
	var first []byte
	for name, req := range map[string]*pipeline.Request{
		"plain":            paying(plain),
		"version 1":        paying(paymentV1(signed)),
		"upper-case nonce": paying(strings.Replace(plain, nonce, strings.ToUpper(nonce), 1)),
		"bare hex":         paying(strings.NewReplacer(nonce, nonce[2:], payer, payer[2:]).Replace(plain)),
		"lower case":       paying(strings.NewReplacer(payer, strings.ToLower(payer), usdc, strings.ToLower(usdc)).Replace(plain)),
		"leading zeros":    paying(strings.Replace(plain, `"value":"80000"`, `"value":"0080000"`, 1)),
		"hex number":       paying(strings.Replace(plain, `"value":"80000"`, `"value":"0x13880"`, 1)),
		"JSON number":      paying(strings.Replace(plain, `"value":"80000"`, `"value":80000`, 1)),
		"smuggled member":  paying(strings.Replace(plain, `"signature"`, `"Authorization":{"nonce":"0x01"},"signature"`, 1)),
		"metadata object":  inMeta(plain),
		"metadata string":  inMeta(`"` + base64.StdEncoding.EncodeToString([]byte(paymentV1(signed))) + `"`),
	} {
		proof, err := s.Decode(req)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		payment, err := offer.Verify(t.Context(), req, proof)
		if first == nil {
			first = proof.Identity().ReplayKeys[0]
		}
		if err != nil || payment.Payer != payer || !bytes.Equal(first, proof.Identity().ReplayKeys[0]) {
			t.Fatalf("%s: %v, payer %s, or another replay key", name, err, payment.Payer)
		}
		if asked := *s.asked.Load(); at(asked, "paymentPayload", "payload") != signed || at(asked, "paymentRequirements") != accepted {
			t.Errorf("%s: the facilitator got %s", name, asked)
		}
	}
}

func TestFacilitatorGetsOurListingAndNoSecret(t *testing.T) {
	s := newShop(t, "network base-sepolia\nbazaar on")
	req := paying(paymentV2(payload(200), `"redelivery":{"info":{"ticket":"`+ticket+`"}},"payment-identifier":{"info":{"id":"order_0123456789abcdef"}},`+
		`"bazaar":{"info":"defaced"},"builder-code":{"info":{"s":"app"}}`))
	proof, err := s.Decode(req)
	if err != nil || proof.Identity().Ticket != ticket || proof.Identity().IdempotencyKey != "order_0123456789abcdef" {
		t.Fatal(proof, err)
	}
	if _, err := s.offer(t, pipeline.Capability{}, pipeline.Authorization).Verify(t.Context(), req, proof); err != nil {
		t.Fatal(err)
	}
	asked := *s.asked.Load()
	for _, secret := range []string{ticket, "order_", "defaced", "private"} {
		if bytes.Contains(asked, []byte(secret)) {
			t.Errorf("%s reached the facilitator: %s", secret, asked)
		}
	}
	if at(asked, "paymentPayload", "resource", "url") != `"https://shop.example/verify"` ||
		at(asked, "paymentPayload", "extensions", "bazaar", "info", "input") == "" || at(asked, "paymentPayload", "extensions", "builder-code") == "" {
		t.Errorf("the facilitator got %s", asked)
	}
}

func badPayments() map[string]string {
	good := paymentV2(payload(200), "")
	with := func(old, new string) string { return strings.Replace(good, old, new, 1) }
	return map[string]string{
		`[]`:                          "not a JSON object",
		`null`:                        "x402Version",
		`{"x402Version":2}`:           "none of the offers",
		paymentV2(`{}`, ""):           "needs a signature",
		paymentV2(payload(-1), ""):    "has expired",
		paymentV2(payload(60), ""):    "may take 90",
		paymentV2(payload(86400), ""): "lasts too long",
		paymentV2(payload(200), `"payment-identifier":{"info":{"id":"short"}}`): "16 to 128",
		paymentV2(payload(200), `"x":"`+strings.Repeat("x", 1<<16)+`"`):         "over the limit",
		with(`"value":"80000"`, `"value":"79999"`):                              "exactly 80000",
		with(`"value":"80000"`, `"value":"80001"`):                              "exactly 80000",
		with(`"value":"80000"`, `"value":"-80000"`):                             "/authorization/value",
		with(`"value":"80000"`, `"value":8e4`):                                  "/authorization/value",
		with(`"value":"80000"`, `"value":"80000","value":"1"`):                  "repeats a JSON key",
		with(`"validAfter":"0"`, `"validAfter":"99999999999999999999999"`):      "not valid yet",
		with(`"to":"`+merchant, `"to":"`+payer):                                 "recipient",
		with(nonce, "0x01"):                                                     "/authorization/nonce",
		with(`"signature"`, `"permit2Authorization":{},"signature"`):            "none of the offers",
		with("eip155:84532", "eip155:084532"):                                   "none of the offers",
		with(usdc, payer):                                                       "none of the offers",
		with(`"exact"`, `"upto"`):                                               "none of the offers",
		with(`"amount":"80000"`, `"amount":"1"`):                                "none of the offers",
		strings.Replace(paymentV1(payload(200)), "base-sepolia", "base", 1):     "none of the offers",
	}
}

func TestBadPaymentsNeverReachTheFacilitator(t *testing.T) {
	s := newShop(t, "network base-sepolia")
	offer := s.offer(t, pipeline.Capability{}, pipeline.Authorization)
	for payment, want := range badPayments() {
		req := paying(payment)
		proof, err := s.Decode(req)
		if err == nil {
			_, err = offer.Verify(t.Context(), req, proof)
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "abcd") || s.asked.Load() != nil {
			t.Fatalf("%.600s\ngot %v, want %q", payment, err, want)
		}
	}
	req := paying(paymentV2(payload(200), ""))
	req.Wire.AddHeader(proofHeaderV1, "e30=")
	if _, err := s.Decode(req); err == nil {
		t.Error("two payments in one request were accepted")
	}
}

func TestReceiptFollowsTheProofsVersion(t *testing.T) {
	s := newShop(t, "network base-sepolia")
	tx := &journal.Transaction{Payment: journal.Payment{Status: journal.Settled, Reference: "0xab", Network: "eip155:84532", Payer: payer}}
	for _, c := range []struct{ payment, header, network string }{
		{paymentV2(payload(200), ""), receiptHeader, "eip155:84532"},
		{paymentV1(payload(200)), receiptHeaderV1, "base-sepolia"},
	} {
		proof, _ := s.Decode(paying(c.payment))
		var to pipeline.Wire
		proof.Receipt(call(pipeline.Headers|pipeline.Metadata, ""), tx, &to)
		want := `{"success":true,"transaction":"0xab","network":"` + c.network + `","payer":"` + payer + `"}`
		if to.Header.Get(c.header) != base64.StdEncoding.EncodeToString([]byte(want)) || string(to.Meta[ReceiptKey]) != want {
			t.Errorf("got %s and %s", to.Header, to.Meta)
		}
	}
}

func FuzzPayment(f *testing.F) {
	for payment := range badPayments() {
		f.Add(payment[:min(len(payment), 1000)])
	}
	f.Add(paymentV2(payload(3000), `"a":1,"b\"":[]`))
	s := newShop(f, "network base-sepolia")
	offer := s.offer(f, pipeline.Capability{}, pipeline.Authorization)
	f.Fuzz(func(t *testing.T, payment string) {
		req := paying(payment)
		proof, err := s.Decode(req)
		if err != nil {
			return
		}
		if _, err := offer.Verify(t.Context(), req, proof); err != nil {
			return
		}
		asked := *s.asked.Load()
		if at(asked, "paymentRequirements") != accepted || at(asked, "paymentPayload", "payload", "authorization", "value") != `"80000"` {
			t.Errorf("the facilitator got %s", asked)
		}
	})
}

func TestToolListingShrinks(t *testing.T) {
	for _, c := range []struct{ input, want string }{
		{`{"type":"object","properties":{"b":{"minimum":1},"a":{}}}`, `{"type":"object","properties":{"b":{"minimum":1},"a":{}}}`},
		{`{"type":"object","properties":{"a":{"type":"string","title":"` + strings.Repeat("x", listedChallenge) + `"}}}`, `{"properties":{"a":{"type":"string"}},"type":"object"}`},
		{`{"type":"object","properties":{"a":{"title":"x","title":"y"}}}`, `{"type":"object"}`},
	} {
		listing := toolListings(&pipeline.Tool{Name: "tool", Input: []byte(c.input)}).within(listedChallenge)
		if got := at(listing, "info", "input", "inputSchema"); got != c.want {
			t.Errorf("%.80s is listed as %s", c.input, listing)
		}
	}
}

func FuzzListing(f *testing.F) {
	f.Add(`{"properties":{"a":{"$ref":"#/$defs/a"}},"required":["a"],"$defs":{"a":{"type":["object"],"required":["b"],"properties":{"b":{"$ref":"#/$defs/a"}}}}}`)
	f.Add(`true`)
	f.Fuzz(func(t *testing.T, schema string) {
		c := &pipeline.Capability{Route: route.MustParse("POST", "/{id}"), Input: []byte(schema), Output: []byte(schema)}
		if register(t, c) != nil {
			return
		}
		versions := routeListings(c)
		if len(versions) == 0 || !versions[0].IsValid() {
			t.Errorf("no usable listing: %s", versions)
		}
	})
}
