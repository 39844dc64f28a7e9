package delivery

import "time"

const (
	// maxUnflushed is the most of an answer that Go's server can still have in its buffers when the handlers return.
	maxUnflushed = 8 << 10
	// maxFarewell covers what TLS and HTTP/2 send to end a stream and a connection, which a buyer need not wait for.
	maxFarewell = 256
	// delayedSegments is how many segments a peer may have read without yet acknowledging them.
	delayedSegments = 2
)

// socketState is what the kernel knows about a TCP connection.
type socketState struct {
	// acknowledged counts bytes since the connection began, and queued are those written after them.
	acknowledged, queued int64
	segmentSize          int64
	roundTrip            time.Duration
	// peerClosed says that the peer has closed its side in order, and over that the connection is no more.
	peerClosed, over bool
}

func (s socketState) written() int64 { return s.acknowledged + s.queued }

// tcpLink compares the bytes that the peer has acknowledged with the place where the answer ends.
type tcpLink struct {
	conn     *connection
	delivery *delivery
	socket   socket
	// reuses is the connection's count when the delivery began.
	reuses int64

	// end is where the answer ends, once sealed. flushed says that it includes what was still buffered then.
	end             int64
	sealed, flushed bool
	acknowledged    int64
	peerClosed      bool
	hungUp          bool
}

func (l *tcpLink) seal() {
	if state, err := l.socket.state(); err == nil { // otherwise the next look fails too
		l.end = state.written()
		l.sealed = true
		l.peerClosed = l.peerClosed || state.peerClosed
	}
}

func (l *tcpLink) look() (linkState, time.Duration) {
	state, err := l.socket.state()
	if err != nil {
		return unknowable, 0
	}
	return l.advance(state), state.roundTrip
}

func (l *tcpLink) advance(state socketState) linkState {
	// After the connection's next request, the bytes that follow are another answer's.
	if l.sealed && !l.flushed && l.conn.reuses.Load() == l.reuses {
		l.end = min(state.written(), l.end+maxUnflushed)
	}
	l.flushed = l.sealed
	l.peerClosed = l.peerClosed || state.peerClosed
	progressed := state.acknowledged > l.acknowledged
	l.acknowledged = state.acknowledged

	missing := state.queued
	if l.sealed {
		missing = min(missing, l.end-state.acknowledged)
	}
	if l.hungUp || state.over {
		missing -= maxFarewell
	}
	switch {
	case l.sealed && missing <= 0:
		return arrived
	case state.over && missing <= 0:
		return unknowable
	case state.over && !l.peerClosed && missing <= delayedSegments*state.segmentSize:
		// An orderly close acknowledges all that has come, but a reset does not.
		return unknowable
	case state.over:
		return lost
	case progressed || missing <= 0:
		return moving
	}
	return waiting
}

// hangUp sends the FIN, which the kernel holds back while this link has the socket open.
func (l *tcpLink) hangUp() {
	l.hungUp = true
	l.socket.closeWrite()
}

func (l *tcpLink) release() {
	l.conn.forget(l.delivery)
	l.socket.close()
}
