// Package fault records the requests that reach an endpoint, and makes it misbehave on demand.
package fault

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync"
)

// keptRequests bounds the memory of a point under load.
const keptRequests = 2000

// Request is a request that reached a point.
type Request struct {
	Method string
	URL    *url.URL
	Header http.Header
	Body   []byte
}

// Point stands in front of a handler. Its zero value is ready and healthy.
type Point struct {
	mu       sync.Mutex
	count    int
	requests []Request
	standing Fault
	queued   []Fault
}

// Set applies a fault to every request until Heal.
func (p *Point) Set(f Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.standing = f
}

// Once applies each fault to one of the next requests, in order. Nil lets one through.
func (p *Point) Once(faults ...Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queued = append(p.queued, faults...)
}

// Heal removes all faults. Requests already caught by one stay caught.
func (p *Point) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.standing, p.queued = nil, nil
}

// Count returns how many requests have arrived, whatever became of them.
func (p *Point) Count() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.count
}

// Requests returns the latest 2,000 requests, oldest first.
func (p *Point) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

// Last returns the latest request, or an empty one if there was none.
func (p *Point) Last() Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.requests) == 0 {
		return Request{URL: new(url.URL)}
	}
	return p.requests[len(p.requests)-1]
}

// Wrap puts the point in front of next.
func (p *Point) Wrap(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		r.Body, _ = r.GetBody()
		fault := p.arrive(Request{Method: r.Method, URL: r.URL, Header: r.Header.Clone(), Body: body})
		switch {
		case err != nil:
			http.Error(w, err.Error(), http.StatusBadRequest)
		case fault != nil:
			fault(w, r, next)
		default:
			next(w, r)
		}
	}
}

func (p *Point) arrive(r Request) Fault {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count++
	p.requests = append(p.requests, r)
	if len(p.requests) > keptRequests {
		p.requests = p.requests[1:]
	}
	if len(p.queued) == 0 {
		return p.standing
	}
	fault := p.queued[0]
	p.queued = p.queued[1:]
	return fault
}
