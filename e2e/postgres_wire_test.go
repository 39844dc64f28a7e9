package e2e

import (
	"bytes"
	"io"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// postgresRelay stands between Caddy and its database. It keeps what Caddy sends, and can lose an answer.
type postgresRelay struct {
	mu   sync.Mutex
	sent [][]byte
	lose []byte
	// silent makes it pass nothing on, as a broken network does.
	silent atomic.Bool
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
	go func() { _, _ = io.Copy(client, server) }()
	for buffer := make([]byte, 1<<16); ; {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		if r.silent.Load() {
			continue
		}
		r.mu.Lock()
		r.sent = append(r.sent, bytes.Clone(buffer[:n]))
		if r.lose != nil && bytes.Contains(buffer[:n], r.lose) {
			r.lose = nil
			_ = client.Close()
			defer time.Sleep(time.Second) // in which the server commits
		}
		r.mu.Unlock()
		_, _ = server.Write(buffer[:n])
	}
}

// loseAnswerTo cuts the connection on the next write that has this argument.
func (r *postgresRelay) loseAnswerTo(argument string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lose = append([]byte{0, 0, 0, byte(len(argument))}, argument...)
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
	if res := buyUntilServed(bed, order); res.Header.Get("Idempotent-Replayed") != "true" {
		t.Errorf("want the stored result: %s", res)
	}
	bed.ExpectTotals(4, 4)

	// So is a debit, which must not be sent again.
	order = account.pays(bed.Post("/order", `{"n":3}`))
	relay.loseAnswerTo("settled")
	bed.Expect(bed.Send(order), 503, "unavailable")
	bed.Eventually("the debit", func() bool { return bed.Send(account.pays(bed.Get(creditPath))).Body.Get("balance") == "0.84" })
	buyUntilServed(bed, order)
	account.expectLeft(t, bed, "0.84 USDC")
	bed.ExpectTotals(5, 4)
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
