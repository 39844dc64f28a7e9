package testbed

import (
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/postgres"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/sqlite"
)

// journalVariable, set to "postgres", runs every test on PostgreSQL.
const journalVariable = "AGENT_COMMERCE_JOURNAL"

// lease is short, so that a killed node's work is soon taken over.
const lease = 2 * time.Second

var postgresJournal = "journal postgres {env.DATABASE_URL} {\nlease " + lease.String() + "\n}"

// UsePostgres puts the journal of the Caddyfiles written from now on in a database.
func (b *Bed) UsePostgres(url string) {
	b.Database = url
	b.Setenv("DATABASE_URL", url)
}

// NeedSQLite skips a test of the journal's file when it is run on PostgreSQL.
func (b *Bed) NeedSQLite() {
	b.t.Helper()
	if b.Database != "" {
		b.t.Skip("is about SQLite's file")
	}
}

// OutlastLease waits until a killed server counts as dead, which on SQLite is at once.
func (b *Bed) OutlastLease() {
	if b.Database != "" {
		time.Sleep(lease)
	}
}

// OpenJournal opens the test's journal, of either kind, for the caller to close.
func (b *Bed) OpenJournal() *journal.Journal {
	b.t.Helper()
	var source journal.Source = &sqlite.Source{Path: b.Journal}
	if b.Database != "" {
		server := &postgres.Source{URL: b.Database}
		check(b.t, server.Provision(caddy.Context{}))
		source = server
	}
	store, err := source.Open(b.t.Context())
	check(b.t, err)
	return journal.New(store, time.Now)
}
