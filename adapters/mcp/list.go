package mcp

import (
	"bytes"
	stdjson "encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// toolList is the items of a JSON array of tools, without its brackets. A long list is costly to
// encode and anyone may ask for it, so it is encoded once and every answer shares the bytes.
type toolList []byte

func newToolList(listings [][]byte) toolList { return bytes.Join(listings, []byte(",")) }

// encodeTools lists the site's own tools by name. They are one page, since many clients read only the first.
func (a *Adapter) encodeTools() toolList {
	var listings [][]byte
	for _, name := range slices.Sorted(maps.Keys(a.tools)) {
		if t := a.tools[name]; t.Name == name {
			listing, _ := stdjson.Marshal(t.Tool) // as the SDK does, which has accepted the tool
			listings = append(listings, listing)
		}
	}
	return newToolList(listings)
}

// listTools has the SDK judge a tools/list and answer it with no tools, and fills those in.
func (a *Adapter) listTools(w http.ResponseWriter, r *http.Request, m *message) {
	verdict := &recorder{header: http.Header{}, status: http.StatusOK}
	m.serveBy(a.server.withoutTools, verdict, r)
	_, result, _ := parseResponse(verdict.body)
	if result == nil {
		_ = sendAsItCame(w, &pipeline.Result{Status: verdict.status, Header: verdict.header, Body: verdict.body})
		return
	}
	sendTools(w, m.id, result, a.ownTools())
}

// sendTools answers a tools/list with a result whose tools are those of the lists.
func sendTools(w http.ResponseWriter, id raw, result object, lists ...toolList) {
	body := [][]byte{[]byte(`{"jsonrpc":"2.0","id":`), id, []byte(`,"result":{"tools":[`)}
	var separator []byte
	for _, list := range lists {
		if len(list) > 0 {
			body = append(body, separator, list)
			separator = []byte(",")
		}
	}
	body = append(body, []byte("]"))
	for _, name := range slices.Sorted(maps.Keys(result)) {
		if name != "tools" {
			body = append(body, []byte(","), encode(name), []byte(":"), result[name])
		}
	}
	body = append(body, []byte("}}"))
	w.Header().Set("Content-Type", pipeline.JSONBody)
	_ = send(w, http.StatusOK, body...) // a listing can be asked for again
}
