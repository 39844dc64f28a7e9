package mcp

import (
	"context"
	stdjson "encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// listGated sends the server's tools with their prices, and on the first page the site's own.
func (a *Adapter) listGated(w http.ResponseWriter, caller *pipeline.Caller, m *message) {
	g := a.Gate
	ctx, cancel := context.WithTimeout(caller.HTTP.Context(), g.other.Timeout)
	defer cancel()
	answer, err := g.exchange(ctx, g.request(caller, g.freeHeader(caller), raw{}), m)
	if err != nil {
		g.failed(w, caller, m.id, err)
		return
	}
	_ = sendResponse(w, m.id, answer, func(result object) { // a listing can be asked for again
		var theirs []raw
		if json.Unmarshal(result["tools"], &theirs, lenient) != nil {
			return
		}
		tools := make([]raw, 0, len(theirs)+len(a.tools))
		for _, listing := range theirs {
			if listing = a.priced(listing); listing != nil {
				tools = append(tools, listing)
			}
		}
		if m.params.text("cursor") == "" {
			for _, name := range slices.Sorted(maps.Keys(a.tools)) {
				listing, _ := stdjson.Marshal(a.tools[name].Tool) // as the SDK would
				tools = append(tools, listing)
			}
		}
		result["tools"] = encode(tools)
	})
}

// priced adds the price to one of the server's tools. It returns nil for one that cannot be called.
func (a *Adapter) priced(listing raw) raw {
	t, _ := parseObject(listing) // anything else has no name
	c := a.Gate.capabilityFor(t.text("name"))
	if c == nil || a.tools[t.text("name")] != nil {
		return nil
	}
	if c.Free() {
		return listing
	}
	t["description"] = encode(withPrice(t.text("description"), c, a.pipeline))
	t.amendMeta(func(meta object) { meta[priceKey] = priceTag(c, a.pipeline.Mode()) })
	return encode(t)
}

// amendMeta changes the _meta of something of the server's.
func (o object) amendMeta(amend func(meta object)) {
	meta, err := o.child("_meta")
	if err != nil {
		meta = object{}
	}
	amend(meta)
	o["_meta"] = encode(meta)
}
