package mcp

import (
	"bytes"
	"errors"
	"net/http"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// relay passes a free request on, and its answer back as it comes. m is empty for a GET.
func (g *Gate) relay(w http.ResponseWriter, caller *pipeline.Caller, m *message) {
	var body raw
	if m.root != nil {
		body = g.restate(m, m.id, true)
	}
	req := g.request(caller, g.freeHeader(caller), body)
	req.Method = caller.HTTP.Method

	ctx := caller.HTTP.Context()
	answer := &relayed{ResponseWriter: w}
	if g.sells && featureOf(m.method) == "" { // what an open feature says as it works is free too
		answer.screenEvents(func(event object) bool {
			if g.isHarmless(event) {
				return true
			}
			if event.has("method") && event.has("id") {
				g.decline(ctx, g.request(caller, g.freeHeader(caller), raw{}), event)
			}
			return false
		})
	}
	err := g.pipeline.Backend().Send(ctx, req, answer)
	switch {
	case !answer.begun:
		g.failed(w, caller, m.id, err)
	case err != nil:
		panic(http.ErrAbortHandler) // the only way to show that the body is incomplete
	}
}

// isHarmless reports whether a message of the server's cannot carry a paid tool's result. Servers
// send a tool's logs, progress and questions on whatever stream is open, and nothing in them
// says which call they belong to.
func (g *Gate) isHarmless(event object) bool {
	method := event.text("method")
	switch method {
	case "":
		return !event.has("method") && !isOwnID(event["id"]) && (event.has("result") || event.has("error"))
	case "ping", "notifications/tools/list_changed", "notifications/subscriptions/acknowledged":
		return true
	}
	feature := featureOf(method)
	return strings.HasPrefix(method, "notifications/") && feature != "" && !g.closes(feature)
}

// relayed is the server's answer on its way to the client.
type relayed struct {
	http.ResponseWriter
	begun bool
	// events, if set, reads an answer that is a stream, and writes what may pass.
	events *eventReader
	err    error
}

// screenEvents lets only the events that are admitted pass.
func (r *relayed) screenEvents(admit func(event object) bool) {
	r.events = &eventReader{
		handle: func(data []byte) {
			event, err := parseObject(data)
			if err == nil && admit(event) {
				r.writeEvent("event: message\ndata: ", bytes.ReplaceAll(data, []byte("\n"), []byte("\ndata: ")))
			}
		},
		comment: func() { r.writeEvent(":", nil) }, // keeps an idle connection open
	}
}

func (r *relayed) writeEvent(head string, data []byte) {
	event := append([]byte(head), data...)
	_, err := r.ResponseWriter.Write(append(event, "\n\n"...))
	r.err = errors.Join(r.err, err)
}

func (r *relayed) WriteHeader(status int) {
	if r.begun || status < http.StatusOK {
		return
	}
	r.begun = true
	if mediaType(r.Header()) != eventStream {
		r.events = nil
	}
	if r.events != nil {
		r.Header().Del("Content-Length")
	}
	pipeline.KeepFlowing(r.Header())
	r.ResponseWriter.WriteHeader(status)
}

func (r *relayed) Write(data []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if r.events == nil {
		return r.ResponseWriter.Write(data)
	}
	r.events.read(data)
	if r.events.held() > pipeline.MaxHeldResult {
		return 0, errTooLarge
	}
	return len(data), r.err
}

func (r *relayed) Unwrap() http.ResponseWriter { return r.ResponseWriter }
