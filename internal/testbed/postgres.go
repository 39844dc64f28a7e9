package testbed

// journalVariable, set to "postgres", runs every test on PostgreSQL.
const journalVariable = "AGENT_COMMERCE_JOURNAL"

// postgresJournal has a short lease, so that a killed node's work is soon taken over.
const postgresJournal = "journal postgres {env.DATABASE_URL} {\nlease 2s\n}"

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
