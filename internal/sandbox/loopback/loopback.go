// Package loopback runs HTTP servers on 127.0.0.1, and finds ports for them.
package loopback

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"
)

// Port is a port that no other user of this package, in any process, is given
// until it is released, even while nothing listens on it.
type Port struct {
	Number int
	lock   net.Listener
}

// Reserve finds a free port. It is an even one below the range that systems
// use for outgoing connections; a listener on its odd neighbour is the lock.
func Reserve() (Port, error) {
	for range 1000 {
		number := 20000 + 2*rand.IntN(6000)
		lock, err := net.Listen("tcp", Addr(number+1))
		if err != nil {
			continue
		}
		port := Port{Number: number, lock: lock}
		if probe(number) == nil {
			return port, nil
		}
		port.Release()
	}
	return Port{}, errors.New("no free loopback port between 20000 and 32000")
}

// Take returns the port with this number if nothing listens on it, or reserves one if the number is 0.
func Take(number int) (Port, error) {
	if number == 0 {
		return Reserve()
	}
	return Port{Number: number}, probe(number)
}

// probe finds a port in use, which Caddy would silently share with another Caddy.
func probe(number int) error {
	listener, err := net.Listen("tcp", Addr(number))
	if err != nil {
		return err
	}
	return listener.Close()
}

// Release gives the port back.
func (p Port) Release() {
	if p.lock != nil {
		_ = p.lock.Close()
	}
}

// Addr returns the host:port of a loopback port.
func Addr(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// Server is an HTTP server that can go down and come back on the same port.
type Server struct {
	Addr string // 127.0.0.1:port
	URL  string // http://127.0.0.1:port

	port    Port
	handler http.Handler

	mu      sync.Mutex
	running *http.Server
}

// Serve serves handler on a port, or on a free one if that is 0.
func Serve(number int, handler http.Handler) (*Server, error) {
	port, err := Take(number)
	if err != nil {
		return nil, err
	}
	addr := Addr(port.Number)
	s := &Server{Addr: addr, URL: "http://" + addr, port: port, handler: handler}
	if err := s.Up(); err != nil {
		port.Release()
		return nil, err
	}
	return s, nil
}

// Down breaks every connection and refuses new ones.
func (s *Server) Down() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		_ = s.running.Close()
		s.running = nil
	}
}

// Up undoes Down.
func (s *Server) Up() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		return nil
	}
	listener, err := net.Listen("tcp", s.Addr)
	// A child process that is being started holds a copy of a listener that we have just closed.
	for tries := 0; err != nil && tries < 1000; tries++ {
		time.Sleep(20 * time.Millisecond)
		listener, err = net.Listen("tcp", s.Addr)
	}
	if err != nil {
		return err
	}
	// Close only knows a listener that Serve has taken, so wait for that.
	serving := make(chan struct{})
	server := &http.Server{Handler: s.handler, ReadHeaderTimeout: time.Minute, BaseContext: func(net.Listener) context.Context {
		close(serving)
		return context.Background()
	}}
	go func() { _ = server.Serve(listener) }()
	<-serving
	s.running = server
	return nil
}

// Close stops the server for good.
func (s *Server) Close() {
	s.Down()
	s.port.Release()
}

// WriteJSON answers a request with a JSON document.
func WriteJSON(w http.ResponseWriter, status int, document any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(document)
}
