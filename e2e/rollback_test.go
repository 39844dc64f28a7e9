package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/pgtest"
)

// rollbackShop sells ten calls to a pack.
var rollbackShop = testbed.Shop(`public_url http://shop.localhost
	` + creditRails + `
	capability call {
		route POST /call
		price 0.10 USDC
		price 0.50 USD
	}`)

const wentBack = "gone back in time"

func rollbackMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// spendAt makes one call on credit, waits until it is recorded, and returns its status. It waits out a 503.
func spendAt(bed *testbed.Bed, node *testbed.Caddy, account creditAccount) int {
	call := account.pays(node.Post("/call", fmt.Sprintf(`{"n":%d}`, bed.Backend.Count())))
	var res *buyer.Response
	bed.Eventually("an answer", func() bool {
		res = bed.Send(call)
		return res.Status != 503
	})
	if res.Status == 200 {
		bed.Receipt(res)
	}
	return res.Status
}

// spendAll spends what is left of a balance.
func spendAll(bed *testbed.Bed, node *testbed.Caddy, account creditAccount) {
	for range 10 {
		if spendAt(bed, node, account) != 200 {
			return
		}
	}
}

func awaitLog(bed *testbed.Bed, node *testbed.Caddy, text string) {
	bed.Eventually("the log to say: "+text, func() bool { return strings.Contains(node.Logs(), text) })
}

func expectRefusedStart(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("want a refusal to start that says %q, got %v", text, err)
		}
	}
}

// replicate puts the bed's journal on a primary with an asynchronous standby, and lists both.
func replicate(t *testing.T, bed *testbed.Bed) (primary, standby *pgtest.Server) {
	primary = pgtest.New(t)
	// The manual's role has no privileges, and must still be able to tell the servers apart.
	pgtest.Exec(t, primary.URL, "CREATE ROLE shop LOGIN PASSWORD '"+primary.Password+"'; CREATE SCHEMA shop AUTHORIZATION shop")
	standby = primary.Standby(t)
	bed.UsePostgres(strings.Replace(primary.And(standby), "commerce:", "shop:", 1))
	return primary, standby
}

func TestAFormerPrimaryIsNeverUsed(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	old, promoted := replicate(t, bed)
	running, fresh := bed.NewCaddy(), bed.NewCaddy()
	bed.Start(rollbackShop)
	running.Start(rollbackShop)
	account := buyCredit(bed, bed.Wallet.X402)
	spendAt(bed, running, account)
	operatorExpect(t, bed.Command("doctor"), 0, "journal standby", "synchronous_standby_names")

	promoted.CatchUp(t, old)
	rollbackMust(t, old.Crash())
	promoted.Promote(t)
	spendAll(bed, bed.Caddy, account)
	bed.ExpectTotals(10, 1)

	// The old primary is listed first, takes writes, and has nine calls left in the balance.
	rollbackMust(t, old.Resume())
	bed.Restart()
	fresh.Start(rollbackShop)
	for _, node := range []*testbed.Caddy{bed.Caddy, running, fresh} {
		if status := spendAt(bed, node, account); status != 402 {
			t.Fatalf("spent credit got %d", status)
		}
		// So many at once that the pool opens new connections.
		var reads []buyer.Request
		for range 20 {
			reads = append(reads, account.pays(node.Get(creditPath)))
		}
		for _, res := range bed.SendAll(reads...) {
			if res.Status == 200 && res.Body.Get("balance") != "0.00" {
				t.Fatalf("a read came from the old primary: %s", res)
			}
		}
	}

	// With the new primary down, only the machine's own mark shows that the old one is behind.
	running.Stop()
	fresh.Stop()
	bed.Kill()
	rollbackMust(t, promoted.Crash())
	bed.Restart()
	bed.Expect(bed.Send(account.pays(bed.Post("/call", `{}`))), 503, "unavailable")
	awaitLog(bed, bed.Caddy, wentBack)
	for _, command := range []string{"doctor", "reconcile", "reconcile --audit"} {
		operatorExpect(t, bed.Command(strings.Fields(command)...), 1, wentBack, "accept-journal")
	}

	rollbackMust(t, promoted.Resume())
	if status := spendAt(bed, bed.Caddy, account); status != 402 {
		t.Fatalf("spent credit got %d", status)
	}
	bed.ExpectTotals(10, 1)
}

func TestAFailoverThatLosesCommitsStopsEveryNode(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	old, behind := replicate(t, bed)
	other := bed.NewCaddy()
	bed.Start(rollbackShop)
	account := buyCredit(bed, bed.Wallet.X402)
	behind.CatchUp(t, old)
	behind.Detach(t)
	spendAt(bed, bed.Caddy, account)
	lostPack := bed.Buy(creditPack(bed), bed.Wallet.X402)
	bed.Receipt(lostPack)

	// The old primary goes on running, as it does when only a monitor has lost sight of it.
	behind.Promote(t)
	awaitLog(bed, bed.Caddy, wentBack)
	other.Start(rollbackShop) // it has made none of the lost commits
	for _, node := range []*testbed.Caddy{bed.Caddy, other} {
		bed.Expect(bed.Send(account.pays(node.Post("/call", `{}`))), 503, "unavailable")
	}
	operatorExpect(t, other.Command("doctor"), 1, wentBack)
	bed.ExpectTotals(1, 2)

	operatorExpect(t, other.Command("accept-journal"), 0, "Accepted")
	for _, node := range []*testbed.Caddy{bed.Caddy, other} {
		if status := spendAt(bed, node, account); status != 200 {
			t.Fatalf("after the journal was accepted, a call got %d", status)
		}
	}
	operatorExpect(t, bed.Command("reconcile", "--audit"), 1, "1 not in the journal", "1.00 USDC")
	bed.ExpectTotals(3, 2)
}

// restoreBackup follows the manual, with the server stopped.
func restoreBackup(t *testing.T, bed *testbed.Bed, name string) {
	t.Helper()
	for _, suffix := range []string{"", "-wal", "-shm"} {
		rollbackMust(t, os.RemoveAll(bed.Journal+suffix))
	}
	backup, err := os.ReadFile(filepath.Join(bed.Dir, name))
	rollbackMust(t, err)
	rollbackMust(t, os.WriteFile(bed.Journal, backup, 0o600))
}

func TestARestoredBackupWaitsToBeAccepted(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.NeedSQLite()
	bed.Start(rollbackShop)
	account := buyCredit(bed, bed.Wallet.X402)
	operatorExpect(t, bed.Command("backup", "copy.db"), 0, "verified")
	spendAll(bed, bed.Caddy, account)
	bed.Stop()

	restoreBackup(t, bed, "copy.db")
	expectRefusedStart(t, bed.TryStart(rollbackShop), wentBack, "caddy agent-commerce accept-journal")
	for _, command := range []string{"doctor", "reconcile", "reconcile --audit"} {
		operatorExpect(t, bed.Command(strings.Fields(command)...), 1, wentBack)
	}
	bed.ExpectTotals(10, 1)

	operatorExpect(t, bed.Command("accept-journal"), 0, "Accepted")
	bed.Restart()
	account.expectLeft(t, bed, "1.00 USDC")
	bed.Stop()

	// A command's write is missed too, though it is no sale.
	operatorExpect(t, bed.Command("backup", "second.db"), 0, "verified")
	creditCommand(t, bed, "credit", "revoke", account.id)
	restoreBackup(t, bed, "second.db")
	operatorExpect(t, bed.Command("transactions"), 1, wentBack)

	// A new journal in the same place is no old copy.
	rollbackMust(t, os.Remove(bed.Journal))
	bed.Restart()
}

func TestAMovedJournalIsRefused(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.UsePostgres(pgtest.Schema(t))
	onFile := strings.Replace(rollbackShop, "{$JOURNAL}", "old.db", 1)
	bed.Start(onFile)
	account := buyCredit(bed, bed.Wallet.X402)
	bed.Stop()
	bed.Configure(rollbackShop)
	operatorExpect(t, bed.Command("copy-journal", "old.db"), 0, "transactions")
	bed.Restart()
	spendAll(bed, bed.Caddy, account)

	elsewhere := bed.NewCaddy() // the refusal is in the file, so any machine meets it
	expectRefusedStart(t, elsewhere.TryStart(onFile), "moved it to PostgreSQL at 127.0.0.1", "accept-journal FILE")
	operatorExpect(t, elsewhere.Command("doctor"), 1, "moved it to")
	bed.ExpectTotals(10, 1)

	operatorExpect(t, bed.Command("accept-journal", "typo.db"), 1, "there is no journal at")
	operatorExpect(t, bed.Command("accept-journal", "old.db"), 0, "Accepted")
	// A copy that fails leaves the file as it was.
	operatorExpect(t, bed.Command("copy-journal", "old.db"), 1, "replaces nothing")
	bed.Stop()
	bed.Start(onFile)
	account.expectLeft(t, bed, "1.00 USDC")
}

func TestCreditUnderAnOldSiteNameIsNoticed(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(rollbackShop)
	account := buyCredit(bed, bed.Wallet.X402)

	renamed := strings.Replace(rollbackShop, "shop.localhost", "new.localhost", 1)
	bed.Reload(renamed)
	awaitLog(bed, bed.Caddy, "site shop.localhost")
	operatorExpect(t, bed.Command("doctor"), 1, "stranded credit", "1.00 USDC", `add "site shop.localhost"`)

	bed.Reload(strings.Replace(renamed, "public_url", "site shop.localhost\npublic_url", 1))
	operatorExpect(t, bed.Command("doctor"), 0)
	spendAll(bed, bed.Caddy, account)
	bed.ExpectTotals(10, 1)
}

func TestPostgresCreditOfAnotherGatewayIsNotStranded(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(rollbackShop)
	buyCredit(bed, bed.Wallet.X402)
	other := bed.NewCaddy()
	other.Start(strings.Replace(rollbackShop, "shop.localhost", "other.localhost", 1))
	operatorExpect(t, other.Command("doctor"), 0)
	operatorExpect(t, other.Command("reconcile", "--audit"), 0) // they share a pay_to as well
	bed.Stop()
	operatorExpect(t, other.Command("doctor"), 1, "stranded credit")
}

func TestAuditListsPaymentsThatTheJournalLacks(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.NeedSQLite()
	shop := strings.Replace(rollbackShop, "public_url", "rail mpp\npublic_url", 1)
	buy := func() {
		for i, pay := range []buyer.Method{bed.Wallet.X402, bed.Wallet.MPP, bed.Card.MPP} {
			res := bed.Buy(bed.Post("/call", fmt.Sprintf(`{"n":%d}`, i)), pay)
			bed.Expect(res, 200, "")
			bed.Receipt(res)
		}
	}
	bed.Start(shop)
	buy()
	_, err := bed.Chain.Faucet(bed.Merchant.Address, 123_456) // other money, which comes by a plain transfer
	rollbackMust(t, err)
	bed.RPC.LimitLogRange(10)
	bed.Eventually("a clean audit", func() bool { return bed.Command("reconcile", "--audit").Exit == 0 })

	operatorExpect(t, bed.Command("backup", "copy.db"), 0, "verified")
	buy()
	bed.Stop()
	restoreBackup(t, bed, "copy.db")
	operatorExpect(t, bed.Command("accept-journal"), 0, "Accepted")
	transfers := bed.Transfers()
	operatorExpect(t, bed.Command("reconcile", "--audit"), 1, "3 checked, 0 not confirmed. 3 not in the journal.",
		"0.10 USDC", bed.Wallet.Address.Hex(), transfers[len(transfers)-1].Tx.Hex(), "0.50 USD", bed.Stripe.Charges()[1].ID)
	operatorExpect(t, bed.Command("reconcile", "--audit", "--since", "2999-01-01"), 0, "0 checked")
}
