package pipeline

import (
	"context"
	"errors"
	"math/bits"
	"net/http"
	"net/netip"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/memory"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// Caller is the HTTP request that reached the site, on whatever channel, with what Caddy knows about it.
type Caller struct {
	HTTP *http.Request
	// Body is its body, on a channel whose messages may be signed.
	Body []byte
	// Parameters are the decoded path parameters of the endpoint's route.
	Parameters map[string]string
	// IP is the client's address, by Caddy's trusted_proxies.
	IP string
	// User is the id that Caddy's authentication proved, if any.
	User string
	// BaseURL is the site as buyers see it, with no final slash.
	BaseURL string
	// Next is the rest of Caddy's handler chain. Guests use Pipeline.Backend instead.
	Next Handler
	// Gone, if set, reports whether the connection has closed, which the request's context may not show yet.
	Gone func() bool
	// Watch, if set, is told of each paid result that is about to be written, so that it can Doubt the delivery.
	Watch func(transactionID string)
	// Report, set by the pipeline, is of the latest call that has its answer.
	Report *Report

	// The rest is set by Begin, and is what the request has taken from the memory budget.
	site   *Pipeline
	writer http.ResponseWriter
	// paying says that its proof has been verified.
	paying  bool
	rooms   []*memory.Room
	parsed  *memory.Room
	buffers []*memory.Buffer
	// collecting has the room that MakeRoom took, until a result takes it over.
	collecting *memory.Buffer
	// outcomes are finished when the request ends, in case its adapter has panicked.
	outcomes []*Outcome
	download *watchdog
}

// Handler is a link in Caddy's handler chain.
type Handler interface {
	ServeHTTP(http.ResponseWriter, *http.Request) error
}

// Client is the address by which the caller is rationed: its own, or its /56 if that is IPv6, as one
// subscriber often has a whole one. Callers without an address, as on a Unix socket, all get the zero value.
func (c *Caller) Client() netip.Addr {
	address, _ := netip.ParseAddr(c.IP)
	address = address.Unmap()
	if address.Is6() {
		return netip.PrefixFrom(address, 56).Masked().Addr()
	}
	return address
}

// Begin puts a request under the site's memory budget. The gate calls end once the request is answered.
func (p *Pipeline) Begin(w http.ResponseWriter, c *Caller) (end func()) {
	c.site = p
	c.writer = w
	return func() {
		c.endDownload()
		for _, out := range c.outcomes {
			out.Finish(errNotAnswered)
			if out.Result != nil {
				out.Result.Body = nil // stopped timers and idle connections keep a request alive for a while
			}
		}
		for _, room := range c.rooms {
			room.Release()
		}
		for _, buffer := range c.buffers {
			buffer.Release()
		}
	}
}

var errNotAnswered = errors.New("the request ended without an answer")

// paid takes the request's body out of the share of unpaid calls.
func (c *Caller) paid() {
	if c == nil {
		return
	}
	c.paying = true
	for _, room := range c.rooms {
		room.Paid()
	}
}

// quotedCopies is how often a result is in memory when a channel quotes it inside a message of its own.
const quotedCopies = 3

// resultBuffer returns a buffer for a result, whose room lasts until the request ends.
func (p *Pipeline) resultBuffer(req *Request) *memory.Buffer {
	caller := req.Caller
	if caller != nil && caller.collecting != nil {
		buffer := caller.collecting
		caller.collecting = nil
		return buffer
	}
	buffer := caller.newBuffer(req.Capability.Timeout)
	buffer.Paying = !req.Capability.Free()
	if req.Input.Verbatim != nil {
		buffer.Copies = 1
	}
	return buffer
}

func (c *Caller) newBuffer(maxWait time.Duration) *memory.Buffer {
	buffer := &memory.Buffer{Limit: MaxHeldResult, Copies: quotedCopies, MaxWait: maxWait}
	if c != nil && c.site != nil {
		buffer.Budget = c.site.config.Memory
		c.buffers = append(c.buffers, buffer)
	}
	return buffer
}

// MakeRoom is for a guest that collects a backend's answer itself. It waits until the request has
// room for so many bytes of it. An Executor that then writes that answer needs no second room.
func (c *Caller) MakeRoom(ctx context.Context, size int) error {
	if c == nil || size <= memory.Negligible {
		return nil
	}
	if c.collecting == nil {
		c.collecting = c.newBuffer(DefaultTimeout / 2)
		c.collecting.Paying = c.paying
	}
	doubled := int64(1) << bits.Len(uint(size)) // so that room is taken seldom
	return c.collecting.ReserveSome(ctx, min(doubled, MaxHeldResult))
}

// storedResult reads a transaction's result into room that it takes first. It returns nil if none is stored.
func (p *Pipeline) storedResult(req *Request, tx *journal.Transaction) (*Result, error) {
	ctx := req.Context()
	size, err := p.journal.ResultSize(ctx, tx)
	if err == nil {
		if req.stored == nil {
			req.stored = p.resultBuffer(req)
		}
		req.stored.Release() // an earlier try may have read it too
		err = req.stored.Reserve(ctx, size)
	}
	var stored *journal.Result
	if err == nil {
		stored, err = p.journal.Result(ctx, tx)
	}
	switch {
	case errors.Is(err, journal.ErrNotFound):
		return nil, nil
	case errors.Is(err, memory.ErrNoRoom):
		return nil, noRoom()
	case err != nil:
		return nil, err
	}
	p.sanitize(req.Capability, stored.Header)
	result := &Result{Status: stored.Status, Header: stored.Header, Body: stored.Body}
	if req.Input.Verbatim == nil && result.Header["Content-Encoding"] != nil {
		return p.decoded(req, result)
	}
	return result, nil
}

// decoded readies a compressed result, bought over HTTP, for a channel that cannot
// name an encoding. It returns nil if the result is corrupt or too large once decoded.
func (p *Pipeline) decoded(req *Request, result *Result) (*Result, error) {
	plain := bufferWriter{req.Context(), p.resultBuffer(req)}
	switch err := p.config.Backend.Decode(result, plain); {
	case errors.Is(err, memory.ErrNoRoom):
		return nil, noRoom()
	case err != nil:
		plain.buffer.Release()
		return nil, req.Context().Err()
	}
	req.stored.Release()
	req.stored = plain.buffer
	req.stored.Trim()
	result.Body = req.stored.Bytes()
	result.Header.Del("Content-Encoding")
	result.Header.Del("Content-Length")
	return result, nil
}

// bufferWriter appends a result of unknown length to a buffer, up to the buffer's limit.
type bufferWriter struct {
	ctx    context.Context
	buffer *memory.Buffer
}

func (w bufferWriter) Write(data []byte) (int, error) {
	if int64(len(w.buffer.Bytes())+len(data)) > w.buffer.Limit {
		return 0, errTooLarge
	}
	if err := w.buffer.Append(w.ctx, data, -1); err != nil {
		return 0, err
	}
	return len(data), nil
}

func noRoom() *Problem {
	problem := NewProblem(Unavailable, "The gateway is busy with other large requests. Send the same request again shortly.")
	problem.Cause = memory.ErrNoRoom
	return problem
}

// A buyer has downloadGrace, and a second for each downloadRate bytes, to read a held result.
const (
	downloadGrace = 10 * time.Second
	downloadRate  = 512 << 10
)

// watchDownload cuts off a buyer who is slow to read a held result, but only while others wait for its room.
func (c *Caller) watchDownload(size int) {
	if c == nil || c.site == nil || size <= memory.Negligible {
		return
	}
	c.endDownload()
	c.download = newWatchdog(func() bool {
		if !c.site.config.Memory.Crowded() {
			return false
		}
		_ = http.NewResponseController(c.writer).SetWriteDeadline(time.Now()) // every protocol of Caddy's has deadlines
		return true
	})
	c.download.set(downloadGrace + time.Duration(size/downloadRate)*time.Second)
}

func (c *Caller) endDownload() {
	if c != nil && c.download != nil {
		c.download.stop()
	}
}
