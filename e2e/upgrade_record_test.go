package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/need"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/pgtest"
)

// The upgrade's fixtures are recorded from a Caddy that was built from commit 4363682:
//
//	AGENT_COMMERCE_OLD_CADDY=/path/to/caddy go test ./e2e -run TestRecordOldJournals
func TestRecordOldJournals(t *testing.T) {
	program := os.Getenv("AGENT_COMMERCE_OLD_CADDY")
	if program == "" {
		t.Skip("rewrites the fixtures, and so runs only when it is given the old build")
	}
	t.Run("sqlite", func(t *testing.T) {
		b := newUpgradeBed(t)
		held := b.trade(program)
		const stamp = `SELECT 'PRAGMA user_version = ' || user_version || '; PRAGMA application_id = ' || application_id || ';'
			FROM pragma_user_version, pragma_application_id`
		b.save(held, b.output("sqlite3", b.Journal, ".dump", stamp))
	})
	t.Run("postgres", func(t *testing.T) {
		b := newUpgradeBed(t)
		b.UsePostgres(pgtest.New(t).URL)
		held := b.trade(program)
		// A node that was killed keeps its lease, which must not outlast the recording.
		pgtest.Exec(t, b.Database, "UPDATE nodes SET lease_until = 0")
		dump := b.output("pg_dump", "--no-owner", "--inserts", b.Database)
		// Without its settings and its schema's name, the dump loads into any schema.
		dump = regexp.MustCompile(`(?m)^(--.*|SET .*|SELECT pg_catalog.*|\\.*|)\n`).ReplaceAllString(dump, "")
		b.save(held, strings.ReplaceAll(dump, "public.", ""))
	})
}

func (b upgradeBed) output(program string, args ...string) string {
	output, err := exec.CommandContext(b.t.Context(), need.Program(b.t, program), args...).Output()
	b.must(err)
	return string(output)
}

func (b upgradeBed) save(held upgradeHoldings, dump string) {
	holdings, err := json.MarshalIndent(held, "", "\t")
	b.must(err)
	b.must(os.MkdirAll(filepath.Dir(b.fixture("")), 0o755))
	b.must(os.WriteFile(b.fixture(".json"), append(holdings, '\n'), 0o644))
	b.must(os.WriteFile(b.fixture(".sql"), []byte(dump), 0o644))
}

// trade has the old build write one of everything, and then kills it.
func (b upgradeBed) trade(program string) (held upgradeHoldings) {
	b.Program = program
	b.Start(upgradeShop)
	b.sellEverything(&held)
	b.leaveUnpaidAndRefunded()
	b.leaveOwed(&held)

	b.Backend.Once(fault.Hang)
	open := b.Paid(b.work("open"), b.Wallet.X402)
	runs := b.Backend.Count()
	go func() { _, _ = open.Send(b.t.Context()) }()
	b.Eventually("the run", func() bool { return b.Backend.Count() > runs })
	b.Kill()

	held.Receipts = b.receipts()
	held.Open = held.Receipts[0].Get("id")
	held.Export = b.Command("export").Stdout
	return held
}

func (b upgradeBed) sellEverything(held *upgradeHoldings) {
	proof := b.Prove(b.work("delivered"), b.Wallet.X402)
	res := b.Send(b.work("delivered").With(proof))
	b.Expect(res, 200, "")
	held.Delivered = upgradePurchase{res.Receipt(), proof, res.Body.String()}
	held.SignedReceipt = signedReceipt(b.Bed, res)
	held.PublicKeys = publishedKeys(b.Bed)

	account := buyCredit(b.Bed, b.Wallet.X402)
	b.Expect(b.Send(account.pays(b.work("on credit"))), 200, "")
	held.CreditToken = account.token
	gift := creditCommand(b.t, b.Bed, "credit", "grant", "0.50", "USDC", "--reason", "a trial")
	creditCommand(b.t, b.Bed, "credit", "revoke", gift.Get("id"))

	held.Grant = b.Buy(b.Get("/v1/files/bought"), b.Wallet.X402).Header.Get("Agent-Grant")

	task := func(job string) *buyer.Response {
		return b.Send(buyer.NewSkillCall(b.agent.url, "work", `{"job":"`+job+`"}`))
	}
	held.WaitingTask = task("waiting").Task().Get("id")
	challenge := task("completed")
	held.CompletedTask = challenge.Task().Get("id")
	proof, err := b.Wallet.X402(challenge.UnwrappedTask())
	b.must(err)
	b.agent.expect(buyer.NewTaskMessage(b.agent.url, held.CompletedTask).WithMessageProof(proof), "COMPLETED", "")

	held.Session = "/" + b.expect(b.asPlatform(b.call(http.MethodPost, "", b.cart)), b.ready, "").Get("id")
}

func (b upgradeBed) leaveUnpaidAndRefunded() {
	b.Backend.Once(fault.Status(http.StatusInternalServerError))
	b.Expect(b.Buy(b.work("released"), b.Wallet.X402), 502, "backend_failed")
	b.Facilitator.Settle.Once(fault.Drop)
	b.Expect(b.Buy(b.work("unknown"), b.NewWallet().X402), 503, "payment_unknown")
	b.Facilitator.Settle.Once(facilitator.Refuse("insufficient_funds"))
	b.Expect(b.Buy(b.work("refused"), b.NewWallet().X402), 402, "payment_refused")

	// The old build charges cards with a parameter that the stand-in, like Stripe, refuses.
	b.Stripe.Charge.Set(func(w http.ResponseWriter, r *http.Request, work http.HandlerFunc) {
		form, _ := io.ReadAll(r.Body) // the stand-in has read it into memory
		form = regexp.MustCompile(`error_on_requires_action=true&?`).ReplaceAll(form, nil)
		r.Body = io.NopCloser(bytes.NewReader(form))
		work(w, r)
	})
	refund := func(job string, exit int) {
		res := b.Buy(b.work(job), b.Card.MPP)
		b.Receipt(res)
		if out := b.Command("refund", res.Receipt(), "--by", "the merchant"); out.Exit != exit {
			b.t.Fatalf("refunding: %s", out)
		}
	}
	refund("refunded", 0)
	b.Stripe.Refund.Set(fault.Status(http.StatusBadGateway))
	refund("refunding", 1)
}

func (b upgradeBed) leaveOwed(held *upgradeHoldings) {
	b.Backend.Once(fault.Status(http.StatusInternalServerError))
	res := b.Buy(b.upfront(), b.Wallet.X402)
	b.Expect(res, 502, "backend_failed")
	held.OwedRun = upgradePurchase{Receipt: res.Receipt()}

	// This buyer leaves during the settlement.
	proof := b.Prove(b.work("owed"), b.Wallet.X402)
	hold, release := fault.Hold()
	b.Facilitator.Settle.Once(hold)
	settlements := b.Facilitator.Settle.Count()
	ctx, leave := context.WithCancel(b.t.Context())
	go func() { _, _ = b.work("owed").With(proof).Send(ctx) }()
	b.Eventually("the settlement", func() bool { return b.Facilitator.Settle.Count() > settlements })
	leave()
	time.Sleep(time.Second) // for the gateway to notice. AwaitDisconnect would migrate the journal.
	release()
	b.Eventually("the purchase to be owed", func() bool { return len(operatorList(b.t, b.Caddy, "--owed")) == 2 })
	receipt := b.receipts()[0]
	held.OwedResult = upgradePurchase{receipt.Get("id"), proof, `{"request":"` + receipt.Get("requestId") + `"}`}
}
