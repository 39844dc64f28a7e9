package outbound

import (
	"bytes"
	"io"
	"net/http/httptrace"
	"sync"
)

// progress records how far a call got, which net/http's errors do not tell.
//
// A call counts as sent once net/http has read any of its body, since no service can act on a
// payment that it has not been given. Having a connection is not enough: it may turn out to be
// full or closing. A call whose body is empty or is not watched counts as sent once it has a connection.
type progress struct {
	// watching says that the call has a body whose reading is reported here. It is set before the call begins.
	watching bool

	mu        sync.Mutex
	connected bool
	sent      bool
	abandoned bool
}

func (p *progress) trace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.connected = true
		if !p.watching {
			p.sent = true
		}
	}}
}

// abandon ends a failed call, and reports how far it got. net/http may still be writing in the
// background, so from now on it is refused the body: a call that is reported unsent stays unsent.
func (p *progress) abandon() (connected, sent bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.abandoned = true
	return p.connected, p.sent
}

// watch returns a reader of the body that reports to p.
func (p *progress) watch(body []byte) io.ReadCloser {
	p.watching = len(body) > 0
	return io.NopCloser(watchedBody{progress: p, rest: bytes.NewReader(body)})
}

type watchedBody struct {
	progress *progress
	rest     io.Reader
}

func (b watchedBody) Read(into []byte) (int, error) {
	p := b.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.abandoned {
		return 0, io.ErrClosedPipe
	}
	p.sent = true
	return b.rest.Read(into)
}
