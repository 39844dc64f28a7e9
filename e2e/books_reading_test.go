package e2e

import (
	"bytes"
	"crypto/rand"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/pgtest"
)

// readBooks runs a command on a journal, with no configuration.
func readBooks(bed *testbed.Bed, place string, args ...string) testbed.Output {
	return bed.Run(slices.Concat([]string{"agent-commerce"}, args, []string{"--journal", place})...)
}

// sellAroundAClosing makes a sale in a period that is closed, and returns the ends of that and of a later one that is not.
func sellAroundAClosing(t *testing.T, bed *testbed.Bed) (closed, over string) {
	buyCredit(bed, bed.Card.MPP)
	closed = endPeriod()
	operatorExpect(t, bed.Command("statement", "--until", closed), 0, ": closed")
	return closed, endPeriod()
}

func expectReadOnlyBooks(t *testing.T, bed *testbed.Bed, place, closed, over string) {
	t.Helper()
	operatorExpect(t, readBooks(bed, place, "transactions"), 0, "credit.starter")
	operatorExpect(t, readBooks(bed, place, "credit", "list"), 0, "1.00 USD")
	operatorExpect(t, readBooks(bed, place, "statement", "--until", closed), 0, ": closed", "1.00")
	expectNotClosed(t, readBooks(bed, place, "statement", "--until", over), ": still open")
	operatorExpect(t, readBooks(bed, place, "export", "--until", closed), 0, "credit_bought")
	expectNotClosed(t, readBooks(bed, place, "export", "--until", over), "credit_bought")
	operatorExpect(t, readBooks(bed, place, "backup", filepath.Join(t.TempDir(), "copy.db")), 0, "Transactions: 1")
}

func expectNotClosed(t *testing.T, out testbed.Output, want string) {
	t.Helper()
	if out.Exit != 0 || !strings.Contains(out.Stdout, want) || !strings.Contains(out.Stderr, "not closed") {
		t.Errorf("want %q and a warning that the period is not closed, got %s", want, out)
	}
}

// expectUnchanged returns a function that checks that a file is as it is now.
func expectUnchanged(t *testing.T, path string) func() {
	before, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return func() {
		t.Helper()
		if after, err := os.ReadFile(path); err != nil || !bytes.Equal(before, after) {
			t.Errorf("reading %s has changed it (%v)", path, err)
		}
	}
}

func TestBooksAreReadFromABackupWithoutChangingIt(t *testing.T) {
	bed := newBooksBed(t)
	closed, over := sellAroundAClosing(t, bed)
	backup := filepath.Join(t.TempDir(), "backup.db")
	operatorExpect(t, bed.Command("backup", backup), 0)
	defer expectUnchanged(t, backup)()
	expectReadOnlyBooks(t, bed, backup, closed, over)
}

func TestBooksAreReadFromAnOldBackupWithoutMigratingIt(t *testing.T) {
	t.Parallel()
	b := newUpgradeBed(t)
	b.NeedSQLite()
	b.restore()
	b.exec("PRAGMA journal_mode = DELETE")
	defer expectUnchanged(t, b.Journal)()
	expectNotClosed(t, readBooks(b.Bed, b.Journal, "statement", "--until", endPeriod()), "1.54")
}

func TestPostgresBooksAreReadByARoleThatCannotWrite(t *testing.T) {
	bed := newBooksBed(t)
	closed, over := sellAroundAClosing(t, bed)
	place, err := url.Parse(bed.Database)
	if err != nil {
		t.Fatal(err)
	}
	role := "accountant_" + strings.ToLower(rand.Text())
	schema := place.Query().Get("search_path")
	pgtest.Exec(t, bed.Database, "CREATE ROLE "+role+" LOGIN PASSWORD 'secret'; GRANT USAGE ON SCHEMA "+schema+" TO "+role+
		"; GRANT SELECT ON ALL TABLES IN SCHEMA "+schema+" TO "+role)
	defer pgtest.Exec(t, bed.Database, "DROP OWNED BY "+role+"; DROP ROLE "+role)
	place.User = url.UserPassword(role, "secret")
	expectReadOnlyBooks(t, bed, place.String(), closed, over)

	pgtest.Exec(t, bed.Database, "ALTER ROLE "+role+" SET default_transaction_read_only = on")
	operatorExpect(t, readBooks(bed, place.String(), "statement", "--until", closed), 0, ": closed")
}
