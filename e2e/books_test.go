package e2e

import (
	"encoding/csv"
	"slices"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// booksColumn returns one column of the export, on one line.
func booksColumn(t *testing.T, bed *testbed.Bed, name string, flags ...string) string {
	t.Helper()
	out := bed.Command(append([]string{"export"}, flags...)...)
	rows, err := csv.NewReader(strings.NewReader(out.Stdout)).ReadAll()
	if err != nil || out.Exit != 0 {
		t.Fatal(err, out)
	}
	var cells []string
	for _, row := range rows[1:] {
		cells = append(cells, row[slices.Index(rows[0], name)])
	}
	return strings.Join(cells, " ")
}

func TestBooksSubtractCreditThatIsPaidBack(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(consoleShop))
	pack := bed.Buy(creditPack(bed), bed.Wallet.X402).Body.Get("id")
	creditCommand(t, bed, "credit", "refund", pack, "--amount", "1.25", "--reference", "0xback")
	creditCommandFails(t, bed, "already recorded", "credit", "refund", pack, "--amount", "1.25", "--reference", "0xback")
	creditCommandFails(t, bed, "holds less", "credit", "refund", pack, "--amount", "4", "--reference", "0xmore")
	bed.Expect(bed.Buy(bed.Post("/v1/verify", `{}`), bed.Wallet.X402), 200, "")

	for _, c := range []struct{ column, flag, want string }{
		{"received", "--since=1d", "5.00 -1.25 0.08"},
		{"kind", "--mode=test", "credit_bought credit_repaid sale"},
		{"reference", "--payer=" + pack, "0xback"},
		{"received", "--capability=company.verify", "0.08"},
		{"received", "--until=1d", ""},
		{"received", "--mode=live", ""},
	} {
		if got := booksColumn(t, bed, c.column, c.flag); got != c.want {
			t.Errorf("with %s, %s is %q, want %q", c.flag, c.column, got, c.want)
		}
	}
	creditCommandFails(t, bed, "name the next", "export", "--since", "2027-01-31", "--until", "2027-01-31")

	expectRevenue := func(want map[string]string) {
		bed.Eventually("the summary", func() bool { return consoleGet(bed, "/revenue").Get("currencies.0.revenue.count") == "2" })
		consoleExpect(t, consoleGet(bed, "/revenue").At("currencies.0"), want)
	}
	expectRevenue(map[string]string{
		"revenue.amount": "3.83", "creditRepaid.amount": "1.25",
		"by.rail.0.revenue.amount": "5.08", "by.rail.1.name": "credit paid back", "by.rail.1.revenue.amount": "-1.25",
	})
	consoleExpect(t, consoleGet(bed, "/revenue?mode=live"), map[string]string{"currencies": "[]"})

	// More can go out than came in, as when the pack was sold in an earlier period.
	creditCommand(t, bed, "credit", "grant", "0.30", "USDC", "--to", pack)
	creditCommand(t, bed, "credit", "refund", pack, "--reference", "0xrest")
	expectRevenue(map[string]string{"revenue.amount": "-0.22", "creditRepaid.amount": "5.30", "creditRepaid.count": "2"})
}
