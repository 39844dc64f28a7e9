package e2e

import (
	"bytes"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// postgresRelay stands between Caddy and its database. It keeps what Caddy sends, and can cut a connection.
type postgresRelay struct {
	mu   sync.Mutex
	sent [][]byte
	// cut is in the next write to be cut off, and fate is what then becomes of that.
	cut  []byte
	fate func(hangUp, deliver func())
	// silent makes it pass nothing on, as a broken network does.
	silent atomic.Bool
	// pooler makes it greet Caddy as one does, with a process id that is not the server's.
	pooler atomic.Bool
}

func newPostgresRelay(t *testing.T, bed *testbed.Bed) *postgresRelay {
	database, err := url.Parse(bed.Database)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	r, server := new(postgresRelay), database.Host
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go r.relay(client, server)
		}
	}()
	database.Host, database.RawQuery = listener.Addr().String(), "sslmode=disable&search_path="+database.Query().Get("search_path")
	bed.UsePostgres(database.String())
	return r
}

func (r *postgresRelay) relay(client net.Conn, addr string) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer server.Close()
	var deaf atomic.Bool
	answering := make(chan struct{})
	go func() {
		defer close(answering)
		for buffer := make([]byte, 1<<16); ; {
			n, err := server.Read(buffer)
			if err != nil {
				return
			}
			if _, key, found := bytes.Cut(buffer[:n], []byte("K\x00\x00\x00\x0c")); found && len(key) > 0 && r.pooler.Load() {
				key[0] ^= 0x40
			}
			if !deaf.Load() {
				_, _ = client.Write(buffer[:n])
			}
		}
	}()
	for buffer := make([]byte, 1<<16); ; {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		if r.silent.Load() {
			continue
		}
		if fate := r.record(buffer[:n]); fate != nil {
			deaf.Store(true)
			fate(func() { _ = client.Close() }, func() {
				_, _ = server.Write(buffer[:n])
				_ = server.(*net.TCPConn).CloseWrite()
				<-answering
			})
			return
		}
		_, _ = server.Write(buffer[:n])
	}
}

// record keeps a message, and returns its fate if it is the one to cut off.
func (r *postgresRelay) record(message []byte) (fate func(hangUp, deliver func())) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sent = append(r.sent, bytes.Clone(message))
	if bytes.Contains(message, r.cut) {
		fate, r.fate = r.fate, nil
	}
	return fate
}

// cutOff cuts the connection on the next write that has this argument. The write
// reaches the server when fate calls deliver, which waits until the server is done with it.
func (r *postgresRelay) cutOff(argument string, fate func(hangUp, deliver func())) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut, r.fate = append([]byte{0, 0, 0, byte(len(argument))}, argument...), fate
}

// loseAnswerTo lets the next write that has this argument commit, and then cuts the connection.
func (r *postgresRelay) loseAnswerTo(argument string) {
	r.cutOff(argument, func(hangUp, deliver func()) {
		deliver()
		hangUp()
	})
}

// trips counts the messages that have held all of the texts.
func (r *postgresRelay) trips(texts ...string) (count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, message := range r.sent {
		all := true
		for _, text := range texts {
			all = all && strings.Contains(string(message), text)
		}
		if all {
			count++
		}
	}
	return count
}

func TestPostgresRoundTripsAndLostAnswers(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	relay := newPostgresRelay(t, bed)
	bed.Start(postgresShop)
	expectTrips := func(res *buyer.Response, want int) {
		t.Helper()
		bed.Expect(res, 200, "")
		bed.Eventually("the record of the delivery", func() bool { return relay.trips(res.Receipt(), "delivered") > 0 })
		if got := relay.trips(res.Receipt()); got != want {
			t.Errorf("%s took %d round trips, want %d", res, got, want)
		}
	}
	account := buyCredit(bed, bed.Wallet.X402)
	expectTrips(bed.Buy(bed.Post("/order", `{}`), bed.Wallet.X402), 4)
	expectTrips(bed.Buy(bed.Post("/upfront", `{}`), bed.Wallet.X402), 3)
	expectTrips(bed.Send(account.pays(bed.Post("/order", `{}`))), 2)

	// The settlement is on disk, and the node cannot know it.
	order := bed.Post("/order", `{"n":2}`)
	relay.loseAnswerTo("settled")
	bed.Expect(bed.Buy(order, bed.Wallet.X402), 503, "payment_unknown")
	res := buyUntilServed(bed, order)
	if res.Header.Get("Idempotent-Replayed") != "true" {
		t.Errorf("want the stored result: %s", res)
	}
	bed.Eventually("its record, which must not be the next write cut off", func() bool { return bed.Receipt(res).Get("delivery.status") == "delivered" })
	bed.ExpectTotals(4, 4)

	// So is a debit, which must not be sent again.
	order = account.pays(bed.Post("/order", `{"n":3}`))
	relay.loseAnswerTo("settled")
	bed.Expect(bed.Send(order), 503, "unavailable")
	account.expectLeft(t, bed, "0.84 USDC")
	buyUntilServed(bed, order)
	account.expectLeft(t, bed, "0.84 USDC")
	bed.ExpectTotals(5, 4)
}

// The network holds a debit back until its node has given it up, and has served the buyer's retry.
func TestPostgresWriteThatWasGivenUpCannotLandLater(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	relay := newPostgresRelay(t, bed)
	bed.Start(postgresShop)
	account := buyCredit(bed, bed.Wallet.X402)
	order := account.pays(bed.Post("/order", `{}`))

	retried, landed := make(chan struct{}), make(chan struct{})
	relay.cutOff("order", func(hangUp, deliver func()) {
		hangUp()
		<-retried
		deliver()
		close(landed)
	})
	bed.Expect(bed.Send(order), 503, "unavailable")
	buyUntilServed(bed, order)
	close(retried)
	<-landed
	account.expectLeft(t, bed, "0.92 USDC")
	bed.ExpectTotals(1, 1)
}

func TestPostgresBehindAPoolerKeepsNothingOnAConnection(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	relay := newPostgresRelay(t, bed)
	relay.pooler.Store(true)
	bed.Start(postgresShop)
	res := buyUntilServed(bed, bed.Post("/order", `{}`))
	bed.Eventually("the record of the delivery", func() bool { return bed.Receipt(res).Get("delivery.status") == "delivered" })
	if whole := relay.trips(res.Receipt(), "set_config('synchronous_commit'", "transactions"); whole < 4 {
		t.Errorf("%d of a sale's 4 commits brought their own settings and SQL", whole)
	}
	bed.ExpectTotals(1, 1)
}

func TestPostgresThatGoesSilentIsGivenUp(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	relay := newPostgresRelay(t, bed)
	bed.Start(postgresShop)
	order := bed.Post("/order", `{}`)
	paid := order.With(bed.Prove(order, bed.Wallet.X402))
	relay.silent.Store(true)
	bed.Expect(bed.Send(paid), 503, "unavailable")
	bed.Expect(bed.Send(bed.Post("/status", `{}`)), 200, "")
	relay.silent.Store(false)
	bed.Eventually("sales to resume", func() bool { return bed.Send(paid).Status == 200 })
	bed.ExpectTotals(2, 1)
}
