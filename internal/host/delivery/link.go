package delivery

import (
	"net/http"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/private"
)

// link is what a transport can tell about one answer.
type link interface {
	// look returns the answer's state, and the time that a round trip takes.
	look() (linkState, time.Duration)
	// seal says that the whole answer has been written.
	seal()
	// hangUp says that the server has closed the connection.
	hangUp()
	release()
}

type linkState int

const (
	// moving means that the peer has acknowledged something since the last look, or has nothing to acknowledge.
	moving linkState = iota
	// waiting means that it has something to acknowledge, and has not.
	waiting
	// arrived means that it has the whole answer.
	arrived
	// lost means that the connection has ended, and the peer cannot have the whole answer.
	lost
	// unknowable means that the connection has ended in a way that shows neither.
	unknowable
)

func openLink(w http.ResponseWriter, r *http.Request, d *delivery) link {
	if r.ProtoMajor == 3 {
		if conn := private.QUICConn(w); conn != nil {
			return newQUICLink(conn)
		}
	} else if conn := connectionOf(r); conn != nil {
		if tcp, err := conn.watch(d); err == nil {
			return tcp
		}
	}
	return &blindLink{}
}

// blindLink stands for a transport that tells nothing, such as a Unix socket.
type blindLink struct{ sealed bool }

func (l *blindLink) look() (linkState, time.Duration) {
	if l.sealed {
		return unknowable, 0
	}
	return moving, 0
}

func (l *blindLink) seal()    { l.sealed = true }
func (l *blindLink) hangUp()  {}
func (l *blindLink) release() {}
