package mcp

import (
	"bytes"
	stdjson "encoding/json"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func TestListingManyToolsTakesNoWorkForEach(t *testing.T) {
	p, err := pipeline.New(pipeline.Config{Site: "shop"})
	if err != nil {
		t.Fatal(err)
	}
	const count = 10_000
	a := &Adapter{pipeline: p, server: newServer(p), tools: map[string]*tool{}}
	a.ownTools = sync.OnceValue(a.encodeTools)
	for i := range count {
		name := "t" + strconv.Itoa(i)
		a.tools[name] = &tool{Tool: sdk.Tool{Name: name, InputSchema: raw(`{"type":"object"}`)}}
	}
	m, _ := parseMessage([]byte(`{"jsonrpc":"2.0","id":1,"method":"tools/list"}`))
	r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/mcp", strings.NewReader(""))
	r.Header = http.Header{"Content-Type": {pipeline.JSONBody}, "Accept": {acceptBoth}}

	var body bytes.Buffer
	allocations := testing.AllocsPerRun(5, func() {
		body.Reset()
		a.listTools(&httptest.ResponseRecorder{Body: &body}, r, m)
	})
	var answer struct{ Result sdk.ListToolsResult }
	if err := stdjson.Unmarshal(body.Bytes(), &answer); err != nil || len(answer.Result.Tools) != count {
		t.Fatalf("listed %d tools, %v: %.200s", len(answer.Result.Tools), err, &body)
	}
	if allocations > count/10 {
		t.Errorf("a listing makes %.0f allocations", allocations)
	}
}
