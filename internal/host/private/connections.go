package private

import (
	"net"
	"net/http"
	"reflect"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

// TCPConn returns the connection under TLS, the PROXY protocol and Caddy's own wrappers, or nil if there is none.
func TCPConn(conn net.Conn) *net.TCPConn {
	for conn != nil {
		switch wrapper := conn.(type) {
		case *net.TCPConn:
			return wrapper
		case interface{ NetConn() net.Conn }:
			conn = wrapper.NetConn()
		case interface{ Raw() net.Conn }:
			conn = wrapper.Raw()
		default:
			conn = embeddedConn(conn)
		}
	}
	return nil
}

// embeddedConn returns the net.Conn that a wrapper embeds, or nil.
func embeddedConn(wrapper net.Conn) net.Conn {
	value := reflect.Indirect(reflect.ValueOf(wrapper))
	if value.Kind() != reflect.Struct {
		return nil
	}
	embedded := value.FieldByName("Conn")
	if !embedded.IsValid() || !embedded.CanInterface() {
		return nil
	}
	conn, _ := reflect.TypeAssert[net.Conn](embedded)
	return conn
}

// quicConnField is the name by which quic-go's HTTP/3 writer holds its connection, and that holds QUIC's.
const quicConnField = "conn"

// QUICConn returns the connection that an HTTP/3 answer is written to, or nil. Caddy has a
// hook for TCP connections, but does not pass on the one that quic-go has for these.
func QUICConn(w http.ResponseWriter) *quic.Conn {
	for {
		wrapper, wraps := w.(interface{ Unwrap() http.ResponseWriter })
		if !wraps {
			break
		}
		w = wrapper.Unwrap()
	}
	if _, isHTTP3 := w.(http3.HTTPStreamer); !isHTTP3 {
		return nil
	}
	holder := reflect.Indirect(reflect.ValueOf(w)).FieldByName(quicConnField)
	if holder.Kind() != reflect.Pointer || holder.Elem().Kind() != reflect.Struct {
		return nil
	}
	conn, _ := field[*quic.Conn](reflect.NewAt(holder.Type().Elem(), holder.UnsafePointer()).Interface(), quicConnField)
	return conn
}

// checkQUICConn looks at the same type where quic-go's server holds it, since a writer cannot be made without a peer.
func checkQUICConn() error {
	holder, found := reflect.TypeFor[http3.RawServerConn]().FieldByName("rawConn")
	if found && holder.Type.Kind() == reflect.Struct {
		_, found = field[*quic.Conn](reflect.New(holder.Type).Interface(), quicConnField)
	}
	if !found {
		return unsupported("tell whether an HTTP/3 buyer has got a result")
	}
	return nil
}
