//go:build unix

package outbound

import (
	"errors"
	"net"
	"syscall"
)

// hungUp reports whether the peer has closed an idle socket, or said something unasked.
// A settlement written to it would have an unknown outcome.
func hungUp(conn net.Conn) bool {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return true
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return true
	}
	var peeked error
	err = raw.Control(func(fd uintptr) { _, peeked = syscall.Read(int(fd), make([]byte, 1)) }) // Go's sockets never block
	return err != nil || !errors.Is(peeked, syscall.EAGAIN)
}
