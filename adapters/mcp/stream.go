package mcp

import (
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	progressTokenKey = "progressToken"

	// progressInterval is how often a client that has asked for progress hears of a call that is waiting.
	progressInterval = time.Second
	// stallLimit is how long a client may take to accept an event. The call then goes on without it.
	stallLimit = 10 * time.Second
)

// callStream carries the messages that come before a call's response. It begins with the first
// of them, so a call that has none is answered with plain JSON, and with its receipts in headers too.
type callStream struct {
	w http.ResponseWriter
	// accepted says that the client takes events.
	accepted bool
	// token is nil unless the client has asked for progress.
	token raw

	mu    sync.Mutex
	begun bool
	err   error
	// last is the latest progress, or nil.
	last *progress
	// serverReports says that the call is waiting for a gated server, whose own progress is relayed.
	serverReports bool
}

// progress is the params of a progress notification.
type progress struct {
	Token    raw      `json:"progressToken"`
	Progress float64  `json:"progress"`
	Total    *float64 `json:"total,omitzero"`
	Message  string   `json:"message,omitzero"`
}

func (p progress) notification() raw {
	return encode(object{"jsonrpc": raw(`"2.0"`), "method": encode(methodProgress), "params": encode(p)})
}

func readProgress(event object) (progress, error) {
	var p progress
	err := json.Unmarshal(event["params"], &p, lenient)
	return p, err
}

// withoutText returns a progress notification with only its numbers, or nil if it is malformed.
// Its message is free text, and so could carry a result.
func withoutText(event object) raw {
	p, err := readProgress(event)
	if err != nil {
		return nil
	}
	p.Message = ""
	return p.notification()
}

func newCallStream(w http.ResponseWriter, request http.Header, token raw) *callStream {
	s := &callStream{w: w, accepted: acceptsEvents(request)}
	if s.accepted && isID(token) {
		s.token = token
	}
	return s
}

// reportWaiting sends progress at intervals, so that the client does not give up. After stop
// has returned, the stream is the caller's alone.
func (s *callStream) reportWaiting() (stop func()) {
	if s.token == nil {
		return func() {}
	}
	return every(progressInterval, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.serverReports {
			return
		}
		var waiting progress
		if s.last != nil {
			waiting = progress{Progress: s.last.Progress, Total: s.last.Total}
		}
		s.writeProgress(waiting)
	})
}

// every calls tick at intervals, in the background. stop waits for a tick that is under way.
func every(interval time.Duration, tick func()) (stop func()) {
	stopped := make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-stopped:
				return
			case <-ticker.C:
				tick()
			}
		}
	})
	return func() {
		close(stopped)
		ticking.Wait()
	}
}

func (s *callStream) setServerReports(reports bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serverReports = reports
}

// sendProgress relays a gated server's progress, if the client has asked for any.
func (s *callStream) sendProgress(p progress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.token != nil {
		s.writeProgress(p)
	}
}

// progressStep is added to a value that has not moved. It is too small to change what a client displays.
const progressStep = 1.0 / (1 << 20)

func (s *callStream) writeProgress(p progress) {
	if s.last != nil && p.Progress <= s.last.Progress { // MCP demands that it increase
		p.Progress = max(s.last.Progress+progressStep, math.Nextafter(s.last.Progress, math.MaxFloat64))
	}
	p.Token = s.token
	s.last = &p
	s.write(p.notification())
}

// send relays a message, and reports whether it has left.
func (s *callStream) send(message raw) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.write(message)
	return s.err == nil
}

func (s *callStream) write(message raw) {
	if s.err != nil {
		return
	}
	if !s.begun {
		s.begun = true
		s.w.Header().Set("Content-Type", eventStream)
		s.w.Header().Set("Cache-Control", "private, no-store")
		pipeline.KeepFlowing(s.w.Header())
		s.w.WriteHeader(http.StatusOK)
	}
	stopWatching := every(stallLimit, func() {
		_ = http.NewResponseController(s.w).SetWriteDeadline(time.Now()) // every protocol of Caddy's has deadlines
	})
	defer stopWatching()
	s.err = writeNow(s.w, formatEvent(message))
}

// end sends the response, on a stream that has begun.
func (s *callStream) end(response raw) error {
	if s.err != nil {
		return s.err
	}
	return writeNow(s.w, formatEvent(response))
}
