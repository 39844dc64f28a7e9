package e2e

import (
	"encoding/hex"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

const grantGoods = `{$RAIL_X402}
	capability report {
		route GET /v1/reports/{name}
		price 0.01 USDC
		grant 1h
	}
	capability start {
		route POST /start
		price 0.01 USDC
		grant 1h
	}
	capability result {
		route GET /v1/jobs/{id}/result
		price granted
	}
	capability poll {
		route GET /v1/jobs/{id}
		price granted
	}
	capability dear {
		route GET /dear
		price 0.90 USDC
		grant 1h
	}`

// grantShop starts jobs at whatever Location the query names.
func grantShop(t *testing.T) *testbed.Bed {
	t.Helper()
	t.Parallel()
	bed := testbed.New(t)
	bed.Backend.Handle(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			w.Header().Set("Location", r.URL.Query().Get("at"))
			w.WriteHeader(http.StatusAccepted)
		}
	})
	bed.Start(testbed.Shop(grantGoods))
	return bed
}

// grantPurchases buys a report, a job, and a job whose Location has a price of its own.
func grantPurchases(bed *testbed.Bed) (report, job, misdirected *buyer.Response) {
	return bed.Buy(bed.Get("/v1/reports/a"), bed.Wallet.X402),
		bed.Buy(bed.Post("/start?at=/v1/jobs/7", "{}"), bed.Wallet.X402),
		bed.Buy(bed.Post("/start?at=/dear", "{}"), bed.Wallet.X402)
}

const dearSuccessor = "\ncapability successor {\nroute GET /v1/reports/{name}\nprice 50.00 USDC\ngrant 1h\n}"

func TestGrantBelongsToItsCapability(t *testing.T) {
	bed := grantShop(t)
	report, job, misdirected := grantPurchases(bed)
	bed.Expect(bed.Send(withGrant(bed.Get("/dear"), misdirected)), 402, "payment_required")

	const grantedSuccessor = "\ncapability other {\nroute GET /v1/jobs/{id}\nprice granted\n}"
	bed.Reload(testbed.Shop(strings.ReplaceAll(grantGoods, "/v1/", "/v2/") + dearSuccessor + grantedSuccessor))
	bed.Expect(bed.Send(withGrant(bed.Get("/v1/reports/a"), report)), 402, "payment_required")
	bed.Expect(bed.Send(withGrant(bed.Get("/v2/reports/b"), report)), 402, "payment_required")
	bed.Expect(bed.Send(withGrant(bed.Get("/v1/jobs/7"), job)), 403, "authorization_invalid")
	bed.Expect(bed.Send(withGrant(bed.Get("/v2/jobs/8"), job)), 403, "authorization_invalid")
	bed.ExpectTotals(3, 3)

	bed.Expect(bed.Send(withGrant(bed.Get("/v2/reports/a"), report)), 200, "")
	bed.Expect(bed.Send(withGrant(bed.Get("/v2/jobs/7"), job)), 200, "")
	bed.Expect(bed.Send(withGrant(bed.Get("/v2/jobs/7/result"), job)), 200, "")
	bed.ExpectTotals(6, 3)
}

func TestGrantBelongsToItsBuyer(t *testing.T) {
	bed := grantShop(t)
	report := bed.Get("/v1/reports/a")
	anonymous := bed.Buy(report, bed.Wallet.X402)
	bed.Expect(bed.Send(withGrant(report, anonymous).WithHeader("X-Api-Key", "bob")), 402, "payment_required")

	job := bed.Buy(bed.Post("/start?at=/v1/jobs/7", "{}").WithHeader("X-Api-Key", "alice"), bed.Wallet.X402)
	poll := bed.Get("/v1/jobs/7").WithHeader("Authorization", "Bearer "+job.Header.Get("Agent-Grant"))
	bed.Expect(bed.Send(poll), 403, "authorization_invalid")
	bed.Expect(bed.Send(poll.WithHeader("X-Api-Key", "bob")), 403, "authorization_invalid")
	bed.Expect(bed.Send(poll.WithHeader("X-Api-Key", "alice").WithHeader("Accept-Language", "de")), 200, "")
	bed.ExpectTotals(3, 2)
}

func TestGrantWithoutAnOwnerBelongsToItsTransactionsCapability(t *testing.T) {
	bed := grantShop(t)
	report, job, misdirected := grantPurchases(bed)
	for _, purchase := range []*buyer.Response{report, job, misdirected} {
		id := hex.EncodeToString(journal.Key("token", purchase.Header.Get("Agent-Grant")))
		rewriteDocument(t, bed, purchase.Receipt(), "agc_grant_", id, "owner", "routes")
	}
	bed.Expect(bed.Send(withGrant(bed.Get("/v1/reports/a"), report)), 200, "")
	bed.Expect(bed.Send(withGrant(bed.Get("/v1/jobs/7/result"), job)), 200, "")
	bed.Expect(bed.Send(withGrant(bed.Get("/dear"), misdirected)), 402, "payment_required")

	bed.Reload(testbed.Shop(strings.ReplaceAll(grantGoods, "/v1/", "/v2/") + dearSuccessor))
	bed.Expect(bed.Send(withGrant(bed.Get("/v1/reports/a"), report)), 402, "payment_required")
	bed.ExpectTotals(5, 3)
}
