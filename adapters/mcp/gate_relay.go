package mcp

import (
	"errors"
	"net/http"
	"strings"
	"time"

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
	answer := &relayed{eventFilter: eventFilter{ResponseWriter: w}}
	if g.sells && featureOf(m.method) == "" { // what an open feature says as it works is free too
		answer.screenEvents(func(event object, data raw) raw {
			switch {
			case g.isHarmless(event):
				return data
			case event.text("method") == methodProgress && m.session.server != "":
				return withoutText(event)
			case !event.has("method") || !event.has("id"):
				return nil
			case m.session.server != "" && g.settleSession(ctx, m.session.server, answer.caughtUp):
				return data
			}
			g.decline(ctx, g.request(caller, g.freeHeader(caller), raw{}), event)
			return nil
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
	eventFilter
	begun bool

	// caughtUp is when the server last broke a silence, so what is read after it was not sent much earlier.
	// Before that, a message may have been waiting for a slow client, or for the stream to be opened.
	caughtUp  time.Time
	idleSince time.Time
}

// silence is how long a stream must be idle to show that nothing is waiting in it.
const silence = 250 * time.Millisecond

// screenEvents passes on what screen makes of each event, unless that is nil.
func (r *relayed) screenEvents(screen func(event object, data raw) raw) {
	r.events = &eventReader{
		handle: func(data []byte) {
			event, err := parseObject(data)
			if err != nil {
				return
			}
			if passed := screen(event, data); passed != nil {
				r.write(formatEvent(passed))
			}
		},
		comment: func() { r.write([]byte(":\n\n")) }, // keeps an idle connection open
	}
}

// write flushes too, so that time spent waiting for the client is not taken for silence.
func (r *relayed) write(event []byte) {
	r.err = errors.Join(r.err, writeNow(r.ResponseWriter, event))
}

func (r *relayed) WriteHeader(status int) {
	if r.begun || status < http.StatusOK {
		return
	}
	r.begun = true
	r.idleSince = time.Now()
	r.begin()
	pipeline.KeepFlowing(r.Header())
	r.ResponseWriter.WriteHeader(status)
}

func (r *relayed) Write(data []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if time.Since(r.idleSince) > silence {
		r.caughtUp = time.Now()
	}
	n, err := r.eventFilter.Write(data)
	r.idleSince = time.Now()
	return n, err
}
