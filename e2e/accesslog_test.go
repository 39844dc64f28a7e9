package e2e

import (
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// accessLogRail is a way to pay, with the place of its ticket in a proof.
type accessLogRail struct {
	name   string
	pay    buyer.Method
	ticket string
}

func TestAccessLogKeepsRequestsAndDropsProofs(t *testing.T) {
	t.Parallel()
	for name, directive := range map[string]string{"plain": "log", "to a file": "log {\noutput file access.log\n}"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.New(t)
			bed.Setenv("DEAD", bed.FreeAddr())
			bed.Start(`{$SITE} {
				` + directive + `
				@site path /site /dead
				@customer header X-Api-Key *
				agent_commerce {
					pass @site
					exempt @customer
					{$RAIL_X402}
					rail mpp
					{$RAIL_STRIPE}
					capability sell {
						route POST /sell
						price 0.08 USDC
						price 0.50 USD
					}
					capability give {
						route POST /give
						price free
					}
				}
				reverse_proxy /dead {$DEAD}
				reverse_proxy {$BACKEND}
			}`)
			log := accessLogAudit{bed: bed, statuses: map[string]int{}, secrets: map[string]string{}}
			for _, rail := range []accessLogRail{
				{"x402", bed.Wallet.X402, "extensions.redelivery.info.ticket"},
				{"x402 v1", bed.Wallet.X402V1, ""},
				{"MPP", bed.Wallet.MPP, "challenge.opaque"},
			} {
				log.exercise(t, rail)
			}
			// Stripe's tokens travel in its URLs, and so in the errors of calls to it.
			call := bed.Post("/sell", `{}`)
			card := bed.Prove(call, bed.Card.MPP)
			log.secrets[card.JSON.Get("payload.spt")], log.secrets[card.Value()] = "a card token", "a card credential"
			bed.Stripe.Down()
			if res := bed.Send(call.With(card)); res.Status != http.StatusServiceUnavailable {
				t.Errorf("without Stripe, got %s", res)
			}
			bed.Stop()
			file, _ := os.ReadFile(bed.Dir + "/access.log") // absent under the plain directive
			log.check(t, bed.Logs()+string(file))
		})
	}
}

// accessLogAudit remembers what the logs must hold, and what they must not.
type accessLogAudit struct {
	bed      *testbed.Bed
	statuses map[string]int    // by User-Agent, which names each request
	secrets  map[string]string // what each is
}

func (a accessLogAudit) exercise(t *testing.T, rail accessLogRail) {
	t.Helper()
	bed, sell := a.bed, a.bed.Post("/sell", `{}`)
	send := func(situation string, call buyer.Request, status int) {
		t.Helper()
		situation += " by " + rail.name
		res := bed.Send(call.WithHeader("User-Agent", situation))
		if res.Status != status {
			t.Fatalf("%s: want %d, got %s", situation, status, res)
		}
		a.statuses[situation] = status
		for _, header := range []string{"Payment-Required", "Payment-Response", "X-Payment-Response", "Payment-Receipt"} {
			a.secrets[res.Header.Get(header)] = header + " of " + situation
		}
		for _, challenge := range res.MPPChallenges() {
			a.secrets[challenge.Opaque] = "the MPP ticket of " + situation
		}
	}
	prove := func(call buyer.Request) buyer.Proof {
		t.Helper()
		proof := bed.Prove(call, rail.pay)
		a.secrets[proof.Value()] = proof.Header
		a.secrets[proof.Signed().Signature.String()[2:]] = "a signature by " + rail.name
		if rail.ticket != "" {
			ticket := proof.JSON.Get(rail.ticket)
			if ticket == "" {
				t.Fatalf("no ticket in %s", proof.JSON)
			}
			a.secrets[ticket] = "a ticket by " + rail.name
		}
		return proof
	}
	// Each purchase has its own input, so that none is taken for the retry of another.
	order := func(what string) buyer.Request {
		call := bed.Post("/sell", `{"order":"`+what+` by `+rail.name+`"}`)
		return call.With(prove(call))
	}

	send("a challenge", sell, http.StatusPaymentRequired)
	sale := order("sold")
	send("a sale", sale, http.StatusOK)
	sale.Body = []byte(`{"order":"another"}`)
	send("a replay", sale, http.StatusConflict)
	bed.Facilitator.Verify.Once(facilitator.Refuse("insufficient_funds"), fault.Status(500))
	send("a refusal", order("refused"), http.StatusPaymentRequired)
	send("an outage", order("unverified"), http.StatusServiceUnavailable)
	bed.Backend.Down()
	send("a dead backend", order("failed"), http.StatusBadGateway)
	if err := bed.Backend.Up(); err != nil {
		t.Fatal(err)
	}
	bed.Facilitator.Settle.Once(fault.Status(500))
	send("an unknown settlement", order("unknown"), http.StatusServiceUnavailable)

	// A proof is as good as money wherever a confused buyer sends it.
	send("a free call", bed.Post("/give", `{}`).With(prove(sell)), http.StatusOK)
	send("an exempt call", sell.WithHeader("X-Api-Key", "key").With(prove(sell)), http.StatusOK)
	send("a passed call", bed.Get("/site").With(prove(sell)), http.StatusOK)
	send("a passed call that fails", bed.Get("/dead").With(prove(sell)), http.StatusBadGateway)
	send("an unknown path", bed.Get("/nowhere").With(prove(sell)), http.StatusNotFound)
}

func (a accessLogAudit) check(t *testing.T, logs string) {
	t.Helper()
	for secret, what := range a.secrets {
		if secret != "" && strings.Contains(logs, secret) {
			t.Errorf("the logs hold %s", what)
		}
	}
	logged := map[string][]string{}
	for line := range strings.Lines(logs) {
		if entry := buyer.JSON(line); strings.HasPrefix(entry.Get("logger"), "http.log.access") {
			situation := entry.Get("request.headers.User-Agent.0")
			logged[situation] = append(logged[situation], entry.Get("status"))
		}
	}
	for situation, status := range a.statuses {
		if got := logged[situation]; len(got) != 1 || got[0] != strconv.Itoa(status) {
			t.Errorf("%s: want one access log entry with status %d, got %v", situation, status, got)
		}
	}
}
