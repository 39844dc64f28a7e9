package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
)

// load sends one row's calls over connections that stay open.
type load struct {
	row   row
	call  buyer.Request
	conns []*conn
	// unpaid is the call as it goes on the wire, and paid the calls that are signed and not yet sent.
	unpaid []byte
	paid   [][]byte
}

func newLoad(ctx context.Context, r row, on *stage) (*load, error) {
	l := &load{row: r, call: buyer.NewRequest(http.MethodPost, on.url(r.path), cmp.Or(r.body, query))}
	maps.Copy(l.call.Header, r.header)
	var err error
	if r.prepaid {
		if l.call, err = withCredit(ctx, l.call, on.listen); err != nil {
			return nil, err
		}
	}
	if l.unpaid, err = wire(ctx, l.call); err != nil {
		return nil, err
	}
	for range cmp.Or(r.connections, 64) {
		c, err := on.dial(ctx)
		if err != nil {
			l.close()
			return nil, err
		}
		l.conns = append(l.conns, &conn{Conn: c, reader: bufio.NewReader(c)})
	}
	return l, nil
}

func (l *load) close() {
	for _, c := range l.conns {
		_ = c.Close()
	}
}

// sign makes n paid calls, each from a challenge of its own as a real buyer's would be.
func (l *load) sign(ctx context.Context, n int) error {
	if l.row.pay == nil {
		return nil
	}
	l.paid = make([][]byte, n)
	group, ctx := errgroup.WithContext(ctx)
	for first, c := range l.conns {
		group.Go(func() error {
			wallet := buyer.NewWallet()
			for i := first; i < n; i += len(l.conns) {
				challenge, err := c.exchange(l.unpaid)
				if err != nil {
					return err
				}
				call, err := l.row.pay(wallet, l.call, challenge)
				if err != nil {
					return err
				}
				if l.paid[i], err = wire(ctx, call); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// send keeps every connection busy for a time, or until the paid calls run out. It returns the calls' sorted latencies.
func (l *load) send(ctx context.Context, duration time.Duration) ([]time.Duration, error) {
	var sent atomic.Int64
	next := func() []byte {
		if l.row.pay == nil {
			return l.unpaid
		}
		if i := int(sent.Add(1)) - 1; i < len(l.paid) {
			return l.paid[i]
		}
		return nil
	}
	latencies := make([][]time.Duration, len(l.conns))
	end, mark := time.Now().Add(duration), []byte(filler)
	group, ctx := errgroup.WithContext(ctx)
	for i, c := range l.conns {
		group.Go(func() error {
			// Buyers who all began at once would stay in step, and share more commits than real ones do.
			time.Sleep(l.row.delay() * time.Duration(i) / time.Duration(len(l.conns)))
			for request := next(); request != nil && ctx.Err() == nil; request = next() {
				began := time.Now()
				answer, err := c.exchange(request)
				if err != nil {
					return err
				}
				latencies[i] = append(latencies[i], time.Since(began))
				if answer.Status != l.row.want.status || bytes.Contains(answer.Body, mark) != l.row.want.result {
					return fmt.Errorf("wrong answer: %s", answer)
				}
				if time.Now().After(end) {
					break
				}
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	all := slices.Concat(latencies...)
	slices.Sort(all)
	return all, err
}

// delay is how long the facilitator takes over a call.
func (r row) delay() time.Duration { return r.verifyTime + r.settleTime }

// callsFor is how many calls to sign for a run, given the warm-up's calls in each second.
func (l *load) callsFor(duration time.Duration, rate float64) int {
	if delay := l.row.delay(); delay > 0 {
		return len(l.conns) * int(duration/delay+1)
	}
	// A warm gateway is faster, hence the margin. If the proofs run out even so, the run is just shorter.
	return int(1.3*rate*duration.Seconds()) + len(l.conns)
}

func wire(ctx context.Context, call buyer.Request) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, call.Method, call.URL, bytes.NewReader(call.Body))
	if err != nil {
		return nil, err
	}
	request.Header = call.Header
	var out bytes.Buffer
	err = request.Write(&out)
	return out.Bytes(), err
}

// conn speaks HTTP/1.1 with less work than http.Client, so that the gateway stays the bottleneck.
type conn struct {
	net.Conn
	reader *bufio.Reader
	body   bytes.Buffer
}

// exchange returns an answer that is valid until the next exchange.
func (c *conn) exchange(request []byte) (*buyer.Response, error) {
	if err := c.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return nil, err
	}
	if _, err := c.Write(request); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	c.body.Reset()
	_, err = c.body.ReadFrom(response.Body)
	return &buyer.Response{Status: response.StatusCode, Header: response.Header, Body: c.body.Bytes()}, err
}
