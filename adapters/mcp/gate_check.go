package mcp

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Check implements pipeline.Checker. A misspelt name would leave the real tool at the default price.
func (a *Adapter) Check(ctx context.Context) []pipeline.Check {
	if a.Gate == nil {
		return nil
	}
	const name = "mcp gate"
	tools, err := a.Gate.serverTools(ctx)
	if err != nil { // it may well want a buyer's own credentials
		return []pipeline.Check{{
			Name: name, Result: pipeline.Warn, Detail: "the server's tools could not be listed: " + err.Error(),
			Remedy: "start the server, and check the gate's path and any backend_header",
		}}
	}
	absent := slices.DeleteFunc(slices.Sorted(maps.Keys(a.Gate.listed)), func(tool string) bool { return tools[tool] })
	if len(absent) > 0 {
		err = fmt.Errorf("the server has no tool %s", strings.Join(absent, ", "))
	}
	detail := fmt.Sprintf("the server has %d tools, %d of them on the default terms", len(tools), len(tools)-len(a.Gate.listed))
	return []pipeline.Check{pipeline.Checked(name, detail, err, "write each name as tools/list does, or the tool is sold on the default terms")}
}

// serverTools returns the names of the server's tools, from a session of its own.
func (g *Gate) serverTools(ctx context.Context) (map[string]bool, error) {
	header := maps.Clone(g.other.BackendHeader)
	header["Accept"] = []string{acceptBoth}
	tell := func(method string, body raw) {
		req := g.request(nil, maps.Clone(header), body)
		req.Method = method
		_ = g.pipeline.Backend().Send(ctx, req, &recorder{header: http.Header{}}) // only the listing matters
	}
	ask := func(body raw) (object, error) {
		m, _ := parseMessage(body) // our own
		answer, err := g.exchange(ctx, g.request(nil, maps.Clone(header), raw{}), m, nil)
		if err != nil {
			return nil, err
		}
		if session := answer.Header[sessionHeader]; session != nil {
			header[sessionHeader] = session
		}
		if _, result, _ := parseResponse(answer.Body); result != nil {
			return result, nil
		}
		return nil, fmt.Errorf("%s got status %d, %.200q", m.method, answer.Status, answer.Body)
	}

	hello, err := ask(raw(handshake))
	if err != nil {
		return nil, err
	}
	header[versionHeader] = []string{hello.text("protocolVersion")}
	tell(http.MethodPost, raw(`{"jsonrpc":"2.0","method":"notifications/initialized"}`))
	defer tell(http.MethodDelete, nil)

	names := map[string]bool{}
	for params := (object{}); ; {
		page, err := ask(encode(object{"jsonrpc": raw(`"2.0"`), "method": encode(methodList), "params": encode(params)}))
		if err != nil {
			return nil, err
		}
		var tools []object
		if err := json.Unmarshal(page["tools"], &tools, lenient); err != nil {
			return nil, err
		}
		for _, t := range tools {
			names[t.text("name")] = true
		}
		if params["cursor"] = page["nextCursor"]; page.text("nextCursor") == "" {
			return names, nil
		}
	}
}

var _ pipeline.Checker = (*Adapter)(nil)
