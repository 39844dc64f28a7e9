package journal_test

import (
	"crypto/rand"
	"database/sql"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/pgtest"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/postgres"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/sqlite"
)

// firstUse opens a journal and reads its secret, as a starting node does.
func firstUse(t *testing.T, source journal.Source) (secret string, err error) {
	store, err := source.Open(t.Context())
	if err != nil {
		return "", err
	}
	value, err := nodeOn(t, store).Secret(t.Context(), "shop", "key", func() ([]byte, error) { return []byte(rand.Text()), nil })
	return string(value), err
}

func expectRefusal(t *testing.T, source journal.Source, words string) {
	t.Helper()
	if _, err := firstUse(t, source); err == nil || errors.Is(err, journal.ErrAway) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want a refusal that says %q", err, words)
	}
}

// administer runs SQL behind the journal's back.
func administer(t *testing.T, source journal.Source, onSQLite, onPostgres string) {
	if server, ok := source.(*postgres.Source); ok {
		pgtest.Exec(t, server.URL, onPostgres)
		return
	}
	db, err := sql.Open("sqlite", source.(*sqlite.Source).Path)
	noError(t, err)
	_, err = db.ExecContext(t.Context(), onSQLite)
	noError(t, errors.Join(err, db.Close()))
}

func TestNodesThatStartTogetherMigrateOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		finder := source.(journal.Finder)
		if err := finder.Find(t.Context()); err == nil || !strings.Contains(err.Error(), "there is no journal") {
			t.Errorf("before the first start: %v", err)
		}
		secrets, errs := make([]string, 6), make([]error, 6)
		var starting sync.WaitGroup
		for i := range secrets {
			starting.Go(func() { secrets[i], errs[i] = firstUse(t, source) })
			if _, file := source.(*sqlite.Source); file && i == 0 { // which only its one server creates
				starting.Wait()
			}
		}
		starting.Wait()
		noError(t, errors.Join(errors.Join(errs...), finder.Find(t.Context())))
		if secrets = slices.Compact(secrets); len(secrets) != 1 {
			t.Errorf("the nodes have the secrets %q", secrets)
		}
	})
}

func TestAnotherProgramsDatabaseIsLeftAlone(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		administer(t, source, "CREATE TABLE orders (id BIGINT)", "CREATE TABLE orders (id BIGINT)")
		expectRefusal(t, source, "another program's")
		administer(t, source, "CREATE TABLE claims (id BIGINT)", "CREATE TABLE claims (id BIGINT)") // still free
	})
}

func TestANewerJournalIsRefused(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		_, err := firstUse(t, source)
		noError(t, err)
		administer(t, source, "PRAGMA user_version = 99", "UPDATE journal_version SET version = 99")
		expectRefusal(t, source, "use a newer build")
	})
}

func TestSQLiteFilesArePrivate(t *testing.T) {
	t.Parallel()
	source := sqliteSource(t)
	openNode(t, source).serving()
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if info, err := os.Stat(source.Path + suffix); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("journal.db%s: %+v, %v", suffix, info, err)
		}
	}
}

func TestSQLiteLeavesAFileThatIsNoDatabase(t *testing.T) {
	t.Parallel()
	source, notes := sqliteSource(t), strings.Repeat("my notes\n", 100)
	noError(t, os.WriteFile(source.Path, []byte(notes), 0o600))
	expectRefusal(t, source, "not a database")
	if after, err := os.ReadFile(source.Path); string(after) != notes {
		t.Errorf("the file was changed: %v", err)
	}
}

func TestPostgresKeepsItsPasswordToItself(t *testing.T) {
	t.Parallel()
	const password = "hunter2"
	for _, url := range []string{
		"postgres://me:hunter2@127.0.0.1:port/db", "postgres://me:12/hunter2@127.0.0.1/db", "postgres://me:a%hunter2@127.0.0.1/db",
		"host=127.0.0.1 password='hunter2", "hunter2", "postgres://me:hunter2@127.0.0.1/db?sslmode=verify-ca&sslrootcert=/absent",
	} {
		if err := (&postgres.Source{URL: url}).Provision(caddy.Context{}); err == nil || strings.Contains(err.Error(), password) {
			t.Errorf("%s: %v", url, err)
		}
	}

	server := pgtest.New(t, "fsync = off")
	right, wrong := postgresSource(t, server.URL), postgresSource(t, strings.Replace(server.URL, server.Password, password, 1))
	expectRefusal(t, right, "fsync off")
	expectRefusal(t, wrong, "password authentication failed")
	_, err := firstUse(t, wrong)
	if said := errors.Join(err, wrong.Find(t.Context())).Error() + wrong.Key(); strings.Contains(said, password) || right.Key() == wrong.Key() {
		t.Errorf("beside the key %s, it said %s", right.Key(), said)
	}
}

func TestPostgresOnNeonNeedsNoFsync(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t, "fsync = off", "neon.safekeepers = 'safekeeper-1:5454,safekeeper-2:5454,safekeeper-3:5454'")
	if _, err := firstUse(t, postgresSource(t, server.URL)); err != nil {
		t.Error(err)
	}
}

func TestARunningNodeStopsAtANewerJournal(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source).serving()
		n.commit(balances(credit("b", 1)), nil)
		administer(t, source, "PRAGMA user_version = 99", "UPDATE journal_version SET version = 99")
		err := n.Commit(t.Context(), balances(credit("b", 1)))
		if err == nil || errors.Is(err, journal.ErrAway) || !strings.Contains(err.Error(), "use a newer build") {
			t.Errorf("a write got %v", err)
		}
		if err := n.Health(t.Context()); err == nil {
			t.Error("the node says that it is healthy")
		}
	})
}
