package postgres

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/pgtest"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/history"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/queue"
)

// metered counts the bytes that are sent on a connection.
type metered struct {
	net.Conn
	sent *atomic.Int64
}

func (m metered) Write(data []byte) (int, error) {
	m.sent.Add(int64(len(data)))
	return m.Conn.Write(data)
}

func TestRefusalsCostInProportionToTheirNumber(t *testing.T) {
	config, err := pgx.ParseConfig(pgtest.Schema(t))
	if err != nil {
		t.Fatal(err)
	}
	var sent atomic.Int64
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		return metered{conn, &sent}, err
	}
	w := newWriter(config, history.Files{}, zap.NewNop())
	defer w.close()

	// perWrite commits one batch, in which each key is claimed so many times, and returns the bytes sent for each write.
	perWrite := func(writes, claimsPerKey int) int64 {
		var batch []*queue.Write
		collector := queue.New(1, func(one []*queue.Write) {
			if batch = append(batch, one[0]); len(batch) == writes {
				for i, write := range batch {
					key := journal.Key(strconv.Itoa(writes), strconv.Itoa(claimsPerKey), strconv.Itoa(i/claimsPerKey))
					write.Statements = []journal.Statement{{
						SQL:  "INSERT INTO claims (key, transaction_id, expires_at) VALUES (?, '', 0) ON CONFLICT DO NOTHING",
						Args: []any{key}, Row: key, Expect: journal.ChangesARow, Refusal: journal.ErrClaimed,
					}}
					write.Queued = time.Now().Add(time.Hour) // never too late, on however slow a machine
				}
				w.commit(batch)
			}
		})
		defer collector.Close()
		var won atomic.Int64
		var writing sync.WaitGroup
		before := sent.Load()
		for range writes {
			writing.Go(func() {
				if err := collector.Write(nil); err == nil {
					won.Add(1)
				} else if !errors.Is(err, journal.ErrClaimed) {
					t.Error(err)
				}
			})
		}
		writing.Wait()
		if want := writes / claimsPerKey; won.Load() != int64(want) {
			t.Errorf("%d of %d writes won, want %d", won.Load(), writes, want)
		}
		return (sent.Load() - before) / int64(writes)
	}

	perWrite(1, 1) // connects, and prepares the statements
	for _, claimsPerKey := range []int{4, 16} {
		if small, large := perWrite(16, claimsPerKey), perWrite(maxBatch, claimsPerKey); large > 3*small {
			t.Errorf("a write took %d bytes in a batch of 16, and %d in one of %d", small, large, maxBatch)
		}
	}
}
