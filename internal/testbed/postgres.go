package testbed

import "time"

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
