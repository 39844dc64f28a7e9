package pgtest

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/loopback"
)

// Standby starts an asynchronous standby of the server.
func (s *Server) Standby(t testing.TB) *Server {
	t.Helper()
	fill := func(standby *Server) error {
		return standby.run("pg_basebackup", "--dbname="+s.URL, "--pgdata=data", "--checkpoint=fast", "--no-sync", "--write-recovery-conf")
	}
	standby, err := start(s.Password, fill, []string{fmt.Sprintf("primary_conninfo = '%s'", s.URL)})
	check(t, err)
	t.Cleanup(standby.Close)
	return standby
}

// CatchUp waits until a standby has replayed all that its primary has written so far.
func (s *Server) CatchUp(t testing.TB, primary *Server) {
	t.Helper()
	written := value[string](t, primary.URL, "SELECT pg_current_wal_flush_lsn()::text")
	for !value[bool](t, s.URL, "SELECT pg_last_wal_replay_lsn() >= '"+written+"'") {
		time.Sleep(20 * time.Millisecond)
	}
}

// Detach makes a standby stop receiving, so that it falls behind.
func (s *Server) Detach(t testing.TB) {
	t.Helper()
	Exec(t, s.URL, "ALTER SYSTEM SET primary_conninfo = ''")
	Exec(t, s.URL, "SELECT pg_reload_conf()")
	for value[bool](t, s.URL, "SELECT EXISTS (SELECT FROM pg_stat_wal_receiver)") {
		time.Sleep(20 * time.Millisecond)
	}
}

// Promote makes a standby a primary.
func (s *Server) Promote(t testing.TB) {
	t.Helper()
	check(t, s.run("pg_ctl", "promote", "--timeout=120"))
}

// And returns a URL that lists this server and then its standby.
func (s *Server) And(standby *Server) string {
	first := loopback.Addr(s.port.Number)
	return strings.Replace(s.URL, first, first+","+loopback.Addr(standby.port.Number), 1)
}

func value[T any](t testing.TB, url, query string) (found T) {
	t.Helper()
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, url)
	check(t, err)
	defer func() { _ = conn.Close(ctx) }()
	check(t, conn.QueryRow(ctx, query).Scan(&found))
	return found
}
