package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
)

// catalogShop has n capabilities on three channels, each with a route, a schema and a price of its own.
func catalogShop(n int) gateway {
	return shop("x402", "expose http mcp a2a\n"+repeated(n-2, "\n", func(i int) string {
		return fmt.Sprintf(`capability report.%d {
			description "Report number %[1]d on a company."
			route POST /v1/area%d/{id}/report%[1]d
			input {
				field%[1]d string required "What to report on."
				depth integer
			}
			price 0.%04[3]d USDC
		}`, i, i%37, 1+i%9999)
	}))
}

func (b *bench) manyCapabilities(ctx context.Context) (table, error) {
	var all table
	for _, r := range []row{
		{name: "x402", path: "/paid", pay: inHeader(buyer.Wallet.X402), want: sold},
		{name: "402 challenge", path: "/paid", want: challenged},
		asTool("free", row{name: "mcp/free", want: proxied}),
	} {
		if b.skips(r.name) {
			continue
		}
		few, many := r, r
		few.name, few.gateway = r.name+", 10", catalogShop(10)
		many.name, many.gateway = r.name+", 1,000", catalogShop(1000)
		figures, err := b.compare(ctx, "Call, capabilities", few, many)
		if err != nil {
			return nil, err
		}
		all = append(all, figures[min(len(all), 1):]...)
	}
	return all, nil
}

// wideShop has one capability whose schema has n properties, each a reference to a definition.
func wideShop(n int) gateway {
	g := shop("x402", "expose http mcp a2a\ncapability wide {\nroute POST /wide\ninput file wide.json\nprice 0.01 USDC\n}")
	g.files = map[string][]byte{"wide.json": fmt.Appendf(nil, `{"type":"object","properties":{%s},"$defs":{%s}}`,
		repeated(n, ",", func(i int) string { return fmt.Sprintf(`"field%d":{"$ref":"#/$defs/type%[1]d"}`, i) }),
		repeated(n, ",", func(i int) string { return fmt.Sprintf(`"type%d":{"type":"string","maxLength":%d}`, i, i+1) }))}
	return g
}

// loadTimes times a start up to the first answer, a reload, and reading every listing once.
func (b *bench) loadTimes(ctx context.Context) (table, error) {
	figures := table{{"Configuration", "Start, ms", "Its CPU, ms", "Reload, ms", "All listings, ms", "Peak, MB"}}
	for _, r := range []row{
		{name: "10 capabilities", gateway: catalogShop(10)},
		{name: "1,000 capabilities", gateway: catalogShop(1000)},
		{name: "10,000 capabilities", gateway: catalogShop(10_000)},
		{name: "A schema of 100 fields", gateway: wideShop(100)},
		{name: "A schema of 1,000 fields", gateway: wideShop(1000)},
		{name: "A schema of 10,000 fields", gateway: wideShop(10_000)},
	} {
		if b.skips(r.name) {
			continue
		}
		err := b.play(ctx, r, func(s *stage) (int64, error) {
			err := expect(ctx, buyer.NewRequest(http.MethodPost, s.url("/paid"), query), http.StatusPaymentRequired)
			started := time.Since(s.gateway.began)
			cpu, errCPU := s.gateway.cpu()
			began := time.Now()
			for _, path := range []string{"/.well-known/agent-commerce", "/openapi.json", "/llms.txt", "/.well-known/agent-card.json"} {
				err = errors.Join(err, expect(ctx, buyer.NewRequest(http.MethodGet, s.url(path), ""), http.StatusOK))
			}
			err = errors.Join(err, expect(ctx, buyer.NewMCP(s.url("/mcp"), "tools/list", ""), http.StatusOK))
			listed := time.Since(began)
			peak, errPeak := s.gateway.peakMB()
			reload, errReload := b.command(ctx, s.dir, append([]string{"reload", "--force"}, configFlags(s.dir)...)...)
			figures.add(r.name, started, cpu, reload.elapsed, listed, peak)
			return 0, errors.Join(err, errCPU, errPeak, errReload)
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", r.name, err)
		}
	}
	return figures, nil
}

func configFlags(dir string) []string {
	return []string{"--adapter", "caddyfile", "--config", filepath.Join(dir, "config")}
}

func expect(ctx context.Context, call buyer.Request, status int) error {
	answer, err := call.Send(ctx)
	if err == nil && answer.Status != status {
		err = fmt.Errorf("%s: wrong answer: %.500s", call.URL, answer)
	}
	return err
}

// openAPI is a document of n operations. Each has a schema of its own, which refers to one that all share.
func openAPI(n int) string {
	const schemas = "#/components/schemas/"
	return `{"openapi":"3.0.3","info":{"title":"Reports","version":"1"},"paths":{` + repeated(n, ",\n", func(i int) string {
		return fmt.Sprintf(`"/v1/area%d/{id}/report%d":{"post":{"operationId":"report%[2]d","summary":"Report %[2]d",
			"parameters":[{"name":"id","in":"path","required":true,"schema":{"type":"string"}},{"name":"depth","in":"query","schema":{"type":"integer"}}],
			"requestBody":{"content":{"application/json":{"schema":{"$ref":"%[3]sReport%[2]d"}}}},
			"responses":{"200":{"description":"Done","content":{"application/json":{"schema":{"$ref":"%[3]sReport%[2]d"}}}}}}}`, i%37, i, schemas)
	}) + `},"components":{"schemas":{"Address":{"type":"object","properties":{"street":{"type":"string"},"city":{"type":"string","nullable":true}}},` +
		repeated(n, ",\n", func(i int) string {
			return fmt.Sprintf(`"Report%d":{"type":"object","required":["name%[1]d"],"properties":{"name%[1]d":{"type":"string"},"address":{"$ref":"%sAddress"}}}`, i, schemas)
		}) + "}}}"
}

func (b *bench) importTimes(ctx context.Context) (table, error) {
	figures := table{{"Operations", "Document, MB", "Time, ms", "CPU, ms", "Peak, MB"}}
	for _, n := range []int{10, 100, 1000, 10_000} {
		file, document := filepath.Join(b.dir, "openapi.json"), openAPI(n)
		if err := os.WriteFile(file, []byte(document), 0o600); err != nil {
			return nil, err
		}
		u, err := b.command(ctx, b.dir, "agent-commerce", "import-openapi", file, "--price", "0.01 USDC")
		if err != nil {
			return nil, err
		}
		if int(u.lines) < 5*n {
			return nil, fmt.Errorf("%d operations came to %d lines", n, u.lines)
		}
		figures.add(n, float64(len(document))/1e6, u.elapsed, u.cpu, u.peakMB)
	}
	return figures, nil
}
