package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/quic-go/quic-go"
)

// probePackets is how many packets QUIC sends each time that an acknowledgement is overdue.
const probePackets = 2

// quicLink goes by a connection's counts of packets, since quic-go does not say which bytes were
// acknowledged. A write returns only once its bytes are being sent, so little is left to lose after the last one.
type quicLink struct {
	conn *quic.Conn
	// received and sent are the counts when the peer was last heard from.
	received, sent uint64
	// answered says that it has been heard from since the delivery began.
	answered bool
	sealed   bool
}

func newQUICLink(conn *quic.Conn) *quicLink {
	stats := conn.ConnectionStats()
	return &quicLink{conn: conn, received: stats.PacketsReceived, sent: stats.PacketsSent}
}

func (l *quicLink) look() (linkState, time.Duration) {
	stats := l.conn.ConnectionStats()
	heard := stats.PacketsReceived != l.received
	if heard {
		l.received = stats.PacketsReceived
		l.sent = stats.PacketsSent
		l.answered = true
	}
	probing := stats.PacketsSent-l.sent >= probePackets
	return l.state(heard, probing), stats.SmoothedRTT
}

func (l *quicLink) state(heard, probing bool) linkState {
	closed := context.Cause(l.conn.Context())
	_, timedOut := errors.AsType[*quic.IdleTimeoutError](closed)
	switch {
	case l.sealed && heard:
		return arrived
	case timedOut:
		return lost
	case closed != nil:
		return unknowable
	case l.sealed && l.answered: // a process that has read everything may exit without acknowledging the end
		return arrived
	case l.sealed || probing:
		return waiting
	}
	return moving
}

func (l *quicLink) seal()    { l.sealed = true }
func (l *quicLink) hangUp()  {}
func (l *quicLink) release() {}
