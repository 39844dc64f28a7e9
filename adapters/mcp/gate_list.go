package mcp

import (
	"crypto/sha256"
	"maps"
	"net/http"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/plainschema"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// listGated sends the server's tools with their prices, and on the first page the site's own.
func (a *Adapter) listGated(w http.ResponseWriter, caller *pipeline.Caller, m *message) {
	answer := a.Gate.ask(w, caller, m)
	if answer == nil {
		return
	}
	_, result, _ := parseResponse(answer.Body)
	theirs, err := a.pricedTools(result["tools"])
	if err != nil || answer.Status != http.StatusOK { // the server's error is passed on
		_ = sendResponse(w, m.id, answer, func(object) {})
		return
	}
	var own toolList
	if m.params.text("cursor") == "" {
		own = a.ownTools()
	}
	maps.Copy(w.Header(), answer.Header)
	sendTools(w, m.id, result, theirs, own)
}

// pricedPage is a page of the server's tools with their prices, and the digest of the page as it came.
type pricedPage struct {
	digest [sha256.Size]byte
	tools  toolList
}

// pricedTools adds the prices to a page of the server's tools. The server is asked every time,
// since its tools may change or depend on the caller, but mostly it sends the same page again.
func (a *Adapter) pricedTools(page raw) (toolList, error) {
	digest := sha256.Sum256(page)
	if last := a.Gate.lastPage.Load(); last != nil && last.digest == digest {
		return last.tools, nil
	}
	var theirs []raw
	if err := json.Unmarshal(page, &theirs, lenient); err != nil {
		return nil, err
	}
	var listings [][]byte
	for _, listing := range theirs {
		if priced := a.priced(listing); priced != nil {
			listings = append(listings, priced)
		}
	}
	tools := newToolList(listings)
	a.Gate.lastPage.Store(&pricedPage{digest, tools})
	return tools, nil
}

// priced adds the price to one of the server's tools. It returns nil for one that cannot be called.
func (a *Adapter) priced(listing raw) raw {
	t, _ := parseObject(listing) // anything else has no name
	c := a.Gate.capabilityFor(t.text("name"))
	if c == nil || a.tools[t.text("name")] != nil {
		return nil
	}
	delete(t, "execution") // it says that the tool can run as a task, which the gate refuses
	if t.has("inputSchema") {
		t["inputSchema"] = plainschema.Relist(t["inputSchema"])
	}
	if c.Free() {
		return encode(t)
	}
	a.Gate.outputs.learn(t.text("name"), t["outputSchema"], a.pipeline.Now())
	t["description"] = encode(withPrice(t.text("description"), c, a.pipeline))
	t.withdrawHints()
	t.amendMeta(func(meta object) { meta[priceKey] = priceTag(c, a.pipeline.Mode()) })
	return encode(t)
}

// withdrawHints takes back a listed tool's claims to be harmless and repeatable, as annotations does for our own.
func (o object) withdrawHints() {
	hints, err := o.child("annotations")
	if err != nil || len(hints) == 0 {
		delete(o, "annotations")
		return
	}
	if string(hints["readOnlyHint"]) == "true" { // without this, a tool that is not read-only counts as destructive
		hints["destructiveHint"] = raw("false")
	}
	hints["readOnlyHint"] = raw("false")
	hints["idempotentHint"] = raw("false")
	o["annotations"] = encode(hints)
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
