package delivery

import (
	"time"

	"golang.org/x/sys/unix"
)

// socket is the file descriptor of a TCP connection.
type socket int

// duplicate returns a descriptor that outlives the server's. The server closes its own as soon as a
// connection breaks, which is just when the kernel has most to tell.
func (s socket) duplicate() (socket, error) {
	duplicate, err := unix.FcntlInt(uintptr(s), unix.F_DUPFD_CLOEXEC, 0)
	return socket(duplicate), err
}

func (s socket) state() (socketState, error) {
	queued, err := unix.IoctlGetUint32(int(s), unix.SIOCOUTQ)
	if err != nil {
		return socketState{}, err
	}
	info, err := unix.GetsockoptTCPInfo(int(s), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return socketState{}, err
	}
	state := socketState{
		acknowledged: int64(info.Bytes_acked),
		queued:       int64(queued),
		segmentSize:  int64(info.Snd_mss),
		roundTrip:    time.Duration(info.Rtt) * time.Microsecond,
	}
	switch info.State {
	case unix.BPF_TCP_CLOSE_WAIT, unix.BPF_TCP_LAST_ACK, unix.BPF_TCP_CLOSING:
		state.peerClosed = true
	case unix.BPF_TCP_CLOSE:
		state.over = true
	}
	return state, nil
}

func (s socket) closeWrite() { _ = unix.Shutdown(int(s), unix.SHUT_WR) } // it fails if the peer has reset

func (s socket) close() { _ = unix.Close(int(s)) }
