package testbed

import "time"

// journalVariable, set to "postgres", runs every test on PostgreSQL.
const journalVariable = "AGENT_COMMERCE_JOURNAL"

const (
	// ShortLease has a killed node's work soon taken over. On a busy machine, a live node's may be too.
	ShortLease = 2 * time.Second
	longLease  = 30 * time.Second
)

func (b *Bed) postgresJournal() string {
	return "journal postgres {env.DATABASE_URL} {\nlease " + b.Lease.String() + "\n}"
}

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
		time.Sleep(b.Lease)
	}
}
