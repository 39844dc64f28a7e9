package e2e

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/need"
)

func withGrant(call buyer.Request, purchase *buyer.Response) buyer.Request {
	return call.WithHeader("Agent-Grant", purchase.Header.Get("Agent-Grant"))
}

func TestGrantResumesADownload(t *testing.T) {
	t.Parallel()
	curl := need.Program(t, "curl")
	bed := testbed.New(t)
	content := make([]byte, 12<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	bed.WriteFile("files/big one.bin", string(content))
	bed.WriteFile("files/other.bin", "not bought")
	bed.Start(`{$SITE} {
		log
		agent_commerce {
			journal sqlite {$JOURNAL}
			{$RAIL_X402}
			capability file {
				route GET /files/{name...}
				price 0.10 USDC
				grant 1h
			}
		}
		root {$DIR}
		file_server
	}`)

	file := bed.Get("/files/big%20one.bin")
	download, err := file.OpenPaid(t.Context(), bed.Wallet.X402)
	if err != nil {
		t.Fatal(err)
	}
	start, err := io.ReadAll(io.LimitReader(download.Body, 100_000))
	if _ = download.Body.Close(); err != nil {
		t.Fatal(err)
	}
	purchase, saved := &buyer.Response{Header: download.Header}, bed.WriteFile("saved.bin", string(start))
	token := purchase.Header.Get("Agent-Grant")

	bed.Restart()
	resume := exec.CommandContext(t.Context(), curl, "-q", "--noproxy", "*", "-fsS", "-C", "-", "-o", saved, "-H", "Authorization: Bearer "+token, file.URL)
	if output, err := resume.CombinedOutput(); err != nil {
		t.Fatalf("curl: %v: %s", err, output)
	}
	if whole, err := os.ReadFile(saved); err != nil || !bytes.Equal(whole, content) {
		t.Errorf("the file has %d of %d bytes, or other ones: %v", len(whole), len(content), err)
	}

	head := bed.Send(withGrant(bed.Request("HEAD", "/files/big%20one.bin", ""), purchase))
	if head.Status != 200 || head.Header.Get("Content-Length") != "12582912" {
		t.Errorf("HEAD got %s", head)
	}
	part := bed.Send(withGrant(file, purchase).WithHeader("Range", "bytes=0-9"))
	if part.Status != 206 || !bytes.Equal(part.Body, content[:10]) || part.Header.Get("Cache-Control") != "private, no-store" {
		t.Errorf("want ten bytes that no cache keeps: %s", part)
	}
	for _, path := range []string{"other.bin", "big%20one.bin/../other.bin", "big%20one.bin/x", "big%20one.bin?v=2", "big%20one.bi"} {
		if res := bed.Send(withGrant(bed.Get("/files/"+path), purchase)); res.Status != 402 && res.Status != 400 {
			t.Errorf("the grant opened %s: %s", path, res)
		}
	}
	bed.ExpectTotals(0, 1)
	bed.Stop()
	expectTokenUnseen(t, bed, token)
}

func TestGrantOpensOneJob(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Backend.Handle(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			w.Header().Set("Location", r.URL.Query().Get("at"))
			w.WriteHeader(http.StatusAccepted)
		}
	})
	bed.Start(testbed.Shop(creditRails + `
		pass *
		capability start {
			route POST /jobs
			price 0.50 USDC
			price 0.50 USD
			grant 1h
		}
		capability brief {
			route GET /brief
			price 0.01 USDC
			grant 2s
		}
		capability edition {
			route GET /edition
			price 0.01 USDC
			forward_headers X-Edition
			grant 1h
		}
		capability search {
			route GET /jobs
			price granted
		}
		capability poll {
			route GET /jobs/{id}
			price granted
		}
		capability result {
			route GET /jobs/{id}/result
			price granted
		}`))
	expectOpens := func(purchase *buyer.Response, open string, closed ...string) {
		t.Helper()
		for path := range strings.FieldsSeq(open) {
			bed.Expect(bed.Send(withGrant(bed.Get(path), purchase)), 200, "")
		}
		runs := bed.Backend.Count()
		for _, path := range closed {
			if res := bed.Send(withGrant(bed.Get(path), purchase)); res.Status/100 != 4 || bed.Backend.Count() != runs {
				t.Errorf("the grant opened %s: %s", path, res)
			}
		}
	}

	start := bed.Post("/jobs?at=/jobs/1", `{}`)
	paid := bed.Paid(start, bed.Wallet.X402)
	first := bed.Send(paid)
	bed.Expect(first, 202, "")
	expectOpens(first, "/jobs/1 /jobs/1/result", "/jobs/2", "/jobs/10", "/jobs/2/result", "/jobs", "/jobs/1?job=2", "/jobs/1%2F..%2F2", "/jobs/1/../2", "/brief")
	if seen := bed.Backend.Last().Header; !strings.EqualFold(seen.Get("Agent-Payer"), bed.Wallet.Address.Hex()) || seen.Get("Agent-Grant") != "" {
		t.Errorf("the backend got %v", seen)
	}
	bed.Expect(bed.Send(withGrant(start, first)), 402, "payment_required")
	bed.Expect(bed.Send(bed.Get("/jobs/1")), 403, "authorization_required")
	expectOpens(&buyer.Response{}, "/elsewhere", "/JOBS/1", "/jobs/1/", "//jobs/1") // pass lets no spelling through

	again := bed.Send(paid)
	if again.Header.Get("Idempotent-Replayed") != "true" || again.Header.Get("Agent-Grant") == first.Header.Get("Agent-Grant") {
		t.Errorf("want a redelivery with a token of its own: %s", again)
	}
	expectOpens(again, "/jobs/1")

	account := buyCredit(bed, bed.Wallet.X402)
	expectOpens(bed.Send(account.pays(bed.Post("/jobs?at=%3Fjob%3D3", `{}`))), "/jobs?job=3", "/jobs", "/jobs?job=4", "/jobs/3")
	expectOpens(bed.Send(account.pays(bed.Post("/jobs?at=/jobs", `{}`))), "/jobs", "/jobs/1")

	byCard := bed.Buy(bed.Post("/jobs?at="+bed.URL+"/jobs/5", `{}`), bed.Card.MPP)
	expectOpens(byCard, "/jobs/5", "/jobs/1")
	if payer := bed.Backend.Last().Header.Get("Agent-Payer"); payer != "purchase:"+bed.Receipt(byCard).Get("requestId") {
		t.Errorf("the backend was told that %q paid", payer)
	}

	edition := bed.Get("/edition").WithHeader("X-Edition", "1")
	edition = withGrant(edition, bed.Buy(edition, bed.Wallet.X402))
	bed.Expect(bed.Send(edition.WithHeader("X-Edition", "2")), 402, "payment_required")
	bed.Expect(bed.Send(edition.WithHeader("X-Unlisted", "1").WithHeader("If-None-Match", `"a"`)), 200, "")
	if seen := bed.Backend.Last().Header; seen.Get("X-Unlisted") != "" || seen.Get("If-None-Match") == "" {
		t.Errorf("the backend got %v", seen)
	}
	if out := bed.Command("doctor"); !strings.Contains(out.Stdout, "each answers 402") {
		t.Errorf("doctor faults a route: %s", out)
	}

	brief := bed.Buy(bed.Get("/brief"), bed.Wallet.X402)
	if brief.Header.Get("Agent-Grant-Expires") == "" {
		t.Errorf("want the grant's end: %s", brief)
	}
	bed.Eventually("the grant's end", func() bool { return bed.Send(withGrant(bed.Get("/brief"), brief)).Status == 402 })

	creditCommand(t, bed, "refund", byCard.Receipt(), "--reason", "the job failed")
	bed.Expect(bed.Send(withGrant(bed.Get("/jobs/5"), byCard)), 403, "authorization_invalid")
}
