//go:build !unix

package outbound

import (
	"errors"
	"net"
	"os"
	"time"
)

// hungUp is as on Unix, but must wait a moment to learn that there is nothing to read.
func hungUp(conn net.Conn) bool {
	_ = conn.SetReadDeadline(time.Now().Add(time.Millisecond)) // on a closed connection, the read fails too
	_, err := conn.Read(make([]byte, 1))
	return !errors.Is(err, os.ErrDeadlineExceeded) || conn.SetReadDeadline(time.Time{}) != nil
}
