// Package storetest gives tests an empty journal of each kind.
package storetest

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/pgtest"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/postgres"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/sqlite"
)

// SQLite returns a source whose file does not exist yet.
func SQLite(t *testing.T) *sqlite.Source {
	return &sqlite.Source{Path: filepath.Join(t.TempDir(), "journal.db")}
}

// Postgres returns a source on the schema that a URL names.
func Postgres(t *testing.T, url string) *postgres.Source {
	source := &postgres.Source{URL: url, Lease: caddy.Duration(time.Minute), MaxConnections: 4}
	if err := source.Provision(caddy.Context{}); err != nil {
		t.Fatal(err)
	}
	return source
}

// OnEachStore runs a test on an empty journal of each kind.
func OnEachStore(t *testing.T, test func(*testing.T, journal.Source)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, SQLite(t))
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		test(t, Postgres(t, pgtest.Schema(t)))
	})
}
