package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// signedAmount reads an export's amount, which may be below zero.
func signedAmount(t *testing.T, text string) money.Amount {
	t.Helper()
	digits, negative := strings.CutPrefix(text, "-")
	amount, err := money.ParseAmount(digits)
	if err != nil {
		t.Fatal(err)
	}
	if negative {
		return -amount
	}
	return amount
}

// expectSameTakings compares the entries with an export that had one line for each payment.
func (b upgradeBed) expectSameTakings(oldExport string) {
	t := b.t
	entries := booksRows(t, b.Command("export").Stdout)
	for _, was := range booksRows(t, oldExport) {
		var received money.Amount
		var dates []string
		for _, entry := range entries {
			if entry["transaction"] == was["id"] {
				received += signedAmount(t, entry["received"])
				dates = append(dates, entry["at"])
			}
		}
		if want := strings.Fields(was["created_at"] + " " + was["refunded_at"]); received.String() != was["received"] || !slices.Equal(dates, want) {
			t.Errorf("%v now has %s received, at %q", was, received, dates)
		}
	}
	statements := creditCommand(t, b.Bed, "statement")
	consoleExpect(t, statements, map[string]string{
		"0.currency": "USD", "0.revenue.amount": "0.50", "0.refunded.amount": "0.50",
		"1.currency": "USDC", "1.revenue.amount": "1.54", "1.creditGranted.amount": "0.50", "1.closingCredit.amount": "1.42",
	})
}

func TestFormat2KeepsItsBooks(t *testing.T)         { testFormat2KeepsItsBooks(t) }
func TestPostgresFormat2KeepsItsBooks(t *testing.T) { testFormat2KeepsItsBooks(t) }

// testFormat2KeepsItsBooks takes the old journal to format 2, and adds the kinds of record that it lacks, in euros.
func testFormat2KeepsItsBooks(t *testing.T) {
	t.Parallel()
	b := newUpgradeBed(t)
	b.restore()
	dialect := journal.Dialect{Bytes: "BLOB", ID: "TEXT"}
	stamp, bytes := "PRAGMA user_version = 2", "x'%x'"
	if b.Database != "" {
		dialect = journal.Dialect{Bytes: "BYTEA", ID: `TEXT COLLATE "C"`}
		stamp, bytes = "UPDATE journal_version SET version = 2", `'\x%x'`
	}
	scripts, err := journal.Migrations(1, dialect)
	b.must(err)
	script := []string{scripts[0] + stamp}
	add := func(format string, args ...any) { script = append(script, fmt.Sprintf(format, args...)) }

	day := func(n int) time.Time { return time.Date(2026, 1, n, 12, 0, 0, 0, time.UTC) }
	type record struct {
		payment, delivery, owner, funds, reusedFrom, subject string
		prepaid, euros, changed                              int
	}
	for i, r := range []record{
		{payment: "settled", euros: 50, funds: "bal_e"},
		{payment: "refunded", euros: 20, funds: "bal_e", changed: 32},
		{payment: "settled", euros: 1, prepaid: 1},
		{payment: "refunded", euros: 2, prepaid: 1, changed: 33},
		{payment: "refunded", euros: 3, prepaid: 1, delivery: "undelivered"},           // a call that failed
		{payment: "settled", euros: 4, prepaid: 1, delivery: "pending", owner: "gone"}, // a hold
		{payment: "reused", euros: 7, delivery: "undelivered"},
		{payment: "refunded", euros: 7, reusedFrom: "earlier", changed: 34},
		{payment: "refused", euros: 9, delivery: "undelivered"},
		{payment: "settled", euros: 45, subject: "cs_1"},
	} {
		at := day(1 + i)
		payer := map[int]string{0: "0xab", 1: "bal_e"}[r.prepaid]
		add(`INSERT INTO transactions (id, site, mode, capability, channel, request_id, rail, prepaid, payer, funds, currency, network,
			payable_until, created_at, updated_at, version, payment, amount, execution, delivery, owner, unfinished, reused_from, subject)
			VALUES ('%s', 'shop', 'live', 'work', 'http', 'r', 'x402', %d, '%s', '%s', 'EUR', '', 0, %d, %d, 2, '%s', %d, 'succeeded', '%s', '%s', %d, '%s', '%s')`,
			journal.NewID(at), r.prepaid, payer, r.funds, at.UnixMilli(), day(cmp.Or(r.changed, 1+i)).UnixMilli(), r.payment,
			money.Amount(r.euros)*money.Unit, cmp.Or(r.delivery, "delivered"), r.owner, min(len(r.owner), 1), r.reusedFrom, r.subject)
	}
	document := func(kind, id, data string) {
		add("INSERT INTO documents VALUES ('shop', '%s', '%s', 1, 'bal_e', 0, 0, "+bytes+")", kind, id, data)
	}
	document("credit-entry", "G", `{"at":"2026-01-20T12:00:00.123456789Z","action":"granted","amount":"999999.999999999","reason":"a\u0000b","by":"ops"}`)
	document("checkout-order", "cs_1", `{"id":"order-7"}`)
	add("INSERT INTO repayments VALUES ('%s', 'shop', 'live', 'bal_e', %d, 'EUR', '0xback')", journal.NewID(day(35)), 5*money.Unit)
	add("INSERT INTO balances VALUES ('bal_e', 'shop', 'live', 'EUR', 1000039999999999, 999999999999999, %d, 0)", 5*money.Unit)
	b.exec(strings.Join(script, ";\n"))
	b.Configure(upgradeShop)

	january := expectEntries(t, b.Bed, "credit_bought 50.00, credit_bought 20.00, credit_spent 1.00, credit_spent 2.00, "+
		"sale 7.00, sale 45.00, credit_granted 999999.999999999", "--month", "2026-01")
	february := expectEntries(t, b.Bed, "refund 20.00, credit_withdrawn 20.00, credit_returned 2.00, refund 7.00, credit_repaid 5.00",
		"--month", "2026-02")
	got := []string{january[5]["order"], january[6]["at"], january[6]["by"], february[4]["at"]}
	if want := []string{"order-7", "2026-01-20T12:00:00Z", "ops", "2026-02-04T12:00:00Z"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	// Recovery ends the hold, and only then is it spent.
	b.Command("reconcile")
	consoleExpect(t, creditCommand(t, b.Bed, "statement", "--mode", "live").At("0"), map[string]string{
		"revenue.amount": "90.00", "closingCredit.amount": "1000039.999999999",
	})
}
