package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net/http"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/loopback"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/mandate"
)

const analyzeSchema = `{"type":"object","properties":{
	"text":{"type":"string"},
	"file":{"type":"string","format":"binary"},
	"numbers":{"type":"array","items":{"type":"number","minimum":0}},
	"tags":{"type":"array","items":{"type":"string"},"uniqueItems":true},
	"records":{"type":"array","items":{"type":"object","required":["id"],"additionalProperties":false,"properties":{
		"id":{"type":"integer"},"email":{"type":"string","format":"email"},"kind":{"enum":["person","company"]},"note":{"type":"string","maxLength":99}}}}
},"additionalProperties":{"type":"string"}}`

// analyzeShop sells POST /analyze on every channel.
var analyzeShop = shop("x402", "expose http mcp a2a\ncapability analyze {\nroute POST /analyze\ninput `"+analyzeSchema+"`\nprice 0.01 USDC\n}")

// shape is one way for a call's input to grow.
type shape struct {
	row
	// call makes a request of about size bytes, up to largest.
	call    func(s *stage, size int) buyer.Request
	largest int
}

// Each of these is a JSON object of about size bytes.

func longText(size int) string {
	return `{"text":"` + strings.Repeat(`Zoë said \"hi\".\n `, size/20) + `"}`
}

func records(size int) string {
	return `{"records":[` + repeated(size/90, ",", func(i int) string {
		return fmt.Sprintf(`{"id":%d,"email":"user%07[1]d@example.com","kind":"person","note":"met at the fair"}`, i)
	}) + "]}"
}

func numbers(size int) string {
	return `{"numbers":[` + repeated(size/18, ",", func(i int) string { return fmt.Sprintf("0.%015d", i*982451653%1e15) }) + "]}"
}

func uniqueTags(size int) string {
	return `{"tags":[` + repeated(size/18, ",", func(i int) string { return fmt.Sprintf(`"tag-%011d"`, i) }) + "]}"
}

func manyKeys(size int) string {
	return "{" + repeated(size/20, ",", func(i int) string { return fmt.Sprintf(`"key%08d":"val"`, i) }) + "}"
}

func wrongItems(size int) string { return strings.Replace(numbers(size), "numbers", "records", 1) }

func encodedFile(size int) string {
	return `{"file":"` + base64.StdEncoding.EncodeToString(noise(size*3/4)) + `"}`
}

func noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.Read(content) // never fails
	return content
}

func shapes() []shape {
	const most = 30_000_000 // the default max_body is 32 MiB
	overHTTP := func(name string, call func(*stage, int) buyer.Request) shape {
		return shape{sale(name, analyzeShop), call, most}
	}
	asJSON := func(name string, input func(int) string) shape {
		return overHTTP("JSON, "+name, func(s *stage, size int) buyer.Request {
			return buyer.NewRequest(http.MethodPost, s.url("/analyze"), input(size))
		})
	}
	overMCP := func(name string, g gateway, input func(int) string) shape {
		return shape{row{name: name, gateway: g, pay: inMeta, want: sold}, func(s *stage, size int) buyer.Request {
			return buyer.NewToolCall(s.url("/mcp"), "analyze", input(size))
		}, most}
	}
	invalid := asJSON("every item wrong", wrongItems)
	invalid.pay, invalid.want = nil, outcome{status: http.StatusBadRequest}
	consented := asJSON("records, with a mandate", records)
	consented.gateway, consented.pay = ap2Shop, withMandate
	consented.gateway.config = strings.Replace(ap2Shop.config, "route POST /consented\n\t\t\tinput `"+querySchema, "route POST /analyze\ninput `"+analyzeSchema, 1)

	return []shape{
		asJSON("one text", longText), asJSON("records", records), asJSON("numbers", numbers),
		asJSON("unique items", uniqueTags), asJSON("many keys", manyKeys), invalid, consented,
		overHTTP("Form", func(s *stage, size int) buyer.Request {
			form := repeated(size/4000, "&", func(i int) string { return fmt.Sprintf("field%d=%s", i, strings.Repeat("caf%C3%A9+", 399)) })
			return buyer.NewRequest(http.MethodPost, s.url("/analyze"), form).WithHeader("Content-Type", "application/x-www-form-urlencoded")
		}),
		overHTTP("Upload", func(s *stage, size int) buyer.Request {
			var body bytes.Buffer
			form := multipart.NewWriter(&body)
			file, _ := form.CreateFormFile("file", "scan.pdf") // writes to a buffer cannot fail
			_, _ = file.Write(noise(size))
			_ = form.Close()
			return buyer.NewRequest(http.MethodPost, s.url("/analyze"), body.String()).WithHeader("Content-Type", form.FormDataContentType())
		}),
		overMCP("MCP, records", analyzeShop, records), overMCP("MCP, a file", analyzeShop, encodedFile), overMCP("MCP gate, records", mcpGate, records),
		{row{name: "A2A, records", gateway: analyzeShop, pay: onTaskWithInput, want: sold}, func(s *stage, size int) buyer.Request {
			return buyer.NewSkillCall(s.url("/a2a"), "analyze", records(size))
		}, most / 10},
	}
}

// onTaskWithInput repeats the input beside the payment, as a task that was too large to keep asks.
func onTaskWithInput(w buyer.Wallet, call buyer.Request, challenge *buyer.Response) (buyer.Request, error) {
	paid, err := onTask(w, call, challenge)
	paid.Body = buyer.JSON(paid.Body).Set("params.message.parts", buyer.JSON(call.Body).At("params.message.parts"))
	return paid, err
}

// growingInput measures a whole purchase, the challenge and the paid call, at sizes ten times apart.
func (b *bench) growingInput(ctx context.Context) (table, error) {
	figures := table{{"CPU for a purchase, ms", "30 KB", "300 KB", "3 MB", "30 MB", "Peak, MB"}}
	for _, shape := range shapes() {
		if b.skips(shape.name) {
			continue
		}
		err := b.play(ctx, shape.row, func(s *stage) (calls int64, err error) {
			line := []any{shape.name, "", "", "", ""}
			for i, size := 1, 30_000; size <= shape.largest; i, size = i+1, size*10 {
				call := shape.call(s, size)
				cpu, times, err := s.cpuEach(func() error { return shape.buy(ctx, call) })
				if err != nil {
					return 0, fmt.Errorf("%d bytes: %w", size, err)
				}
				line[i], calls = cpu, calls+times
			}
			peak, err := s.gateway.peakMB()
			figures.add(append(line, peak)...)
			return calls, err
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", shape.name, err)
		}
	}
	return figures, nil
}

// growingCarts measures a whole checkout, a create and a complete, up to the most items that a cart may have.
func (b *bench) growingCarts(ctx context.Context) (table, error) {
	figures := table{{"Items in the cart", "CPU for a checkout, ms", "Peak, MB"}}
	for _, n := range []int{1, 10, 100} {
		// The first line bears the mock's whole price, and the title that marks a result.
		quote := `{"currency":"USD","total":500,"lines":[` + repeated(n, ",", func(i int) string {
			if i == 0 {
				return `{"id":"item0","title":"` + filler + `","unit_amount":500,"quantity":1}`
			}
			return fmt.Sprintf(`{"id":"item%d","title":"Item number %[1]d","unit_amount":0,"quantity":1}`, i)
		}) + "]}"
		quotes, err := loopback.Serve(0, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, quote)
		}))
		if err != nil {
			return nil, err
		}
		r := asCheckout(row{want: sold})
		r.gateway.config = strings.Replace(r.gateway.config, proxy, "reverse_proxy /quote "+quotes.URL+"\n"+proxy, 1)
		cart := strings.Replace(r.body, `{"id":"report"}`, repeated(n, ",", func(i int) string { return fmt.Sprintf(`{"id":"item%d"}`, i) }), 1)
		err = b.play(ctx, r, func(s *stage) (int64, error) {
			create := buyer.NewRequest(http.MethodPost, s.url(r.path), cart)
			maps.Copy(create.Header, r.header)
			cpu, times, err := s.cpuEach(func() error {
				complete, err := completeSession(buyer.Wallet{}, create, nil)
				if err != nil {
					return err
				}
				return r.buy(ctx, complete)
			})
			peak, errPeak := s.gateway.peakMB()
			figures.add(n, cpu, peak)
			return times, errors.Join(err, errPeak)
		})
		if quotes.Close(); err != nil {
			return nil, err
		}
	}
	return figures, nil
}

// growingMandates measures a purchase whose mandate has ever more claims.
func (b *bench) growingMandates(ctx context.Context) (table, error) {
	figures := table{{"Further claims", "Mandate, KB", "CPU for a purchase, ms"}}
	for _, n := range []int{0, 30, 300} {
		var token string
		r := row{gateway: ap2Shop, want: sold, pay: func(w buyer.Wallet, call buyer.Request, challenge *buyer.Response) (buyer.Request, error) {
			claims := mandate.Checkout(challenge.Header.Get("AP2-Checkout"))
			for i := range n {
				claims[fmt.Sprint("note", i)] = "of the provider"
			}
			token = provider.Issue(claims)
			return inHeader(buyer.Wallet.X402)(w, call.WithHeader("AP2-Checkout-Mandate", token), challenge)
		}}
		err := b.play(ctx, r, func(s *stage) (int64, error) {
			cpu, times, err := s.cpuEach(func() error { return r.buy(ctx, buyer.NewRequest(http.MethodPost, s.url("/consented"), query)) })
			figures.add(n, float64(len(token))/1000, cpu)
			return times, err
		})
		if err != nil {
			return nil, err
		}
	}
	return figures, nil
}

// buy sends a call, pays for it if the row pays, and checks the answer.
func (r row) buy(ctx context.Context, call buyer.Request) error {
	answer, err := call.Send(ctx)
	if err == nil && r.pay != nil {
		if call, err = r.pay(buyer.NewWallet(), call, answer); err != nil {
			return errors.Join(err, fmt.Errorf("the challenge: %.500s", answer))
		}
		answer, err = call.Send(ctx)
	}
	if err == nil && (answer.Status != r.want.status || bytes.Contains(answer.Body, []byte(filler)) != r.want.result) {
		err = fmt.Errorf("wrong answer: %.500s", answer)
	}
	return err
}
