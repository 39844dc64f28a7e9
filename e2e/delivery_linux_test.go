package e2e

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// beforeCut is how much a buyer takes in before its link stops.
const beforeCut = 16 << 10

// retry buys a call again with a fresh proof. It gets 409 while the gateway is still writing to the old link.
func (s secureShop) retry(call buyer.Request) (res *buyer.Response) {
	s.t.Helper()
	s.Eventually("the first attempt to end", func() bool {
		res = s.send(s.paid(call))
		return res.Code() != "payment_in_flight"
	})
	s.Expect(res, http.StatusOK, "")
	s.Eventually("the delivery's record", func() bool {
		receipt := s.send(s.request(http.MethodGet, "/.well-known/agent-commerce/receipts/"+res.Receipt()))
		return receipt.Body.Get("delivery.status") == "delivered"
	})
	return res
}

func TestDeliveryCutShortIsPaidOnce(t *testing.T) {
	t.Parallel()
	for _, version := range httpVersions {
		t.Run(fmt.Sprint("http", version), func(t *testing.T) {
			s := startSecureShop(t, version, "encode /compressed gzip", creditRails+downloadGoods)
			s.Backend.Handle(serveDownload)
			runs := 0
			for i, cut := range []struct {
				path   string
				size   int
				silent bool
				key    string
				// runs is two for a result that is too large to store.
				runs int
			}{
				{path: "/download", size: 1 << 20, runs: 1},
				{path: "/download", size: 1 << 20, silent: true, runs: 1},
				{path: "/compressed", size: 1 << 20, silent: true, runs: 1},
				{path: "/download", size: 20 << 20, key: "order-1", runs: 2},
				{path: "/download", size: 20 << 20, silent: true, runs: 2},
			} {
				call := s.request(http.MethodGet, fmt.Sprintf("%s?size=%d", cut.path, cut.size))
				if cut.key != "" {
					call = call.WithHeader("Idempotency-Key", cut.key)
				}
				link := s.connect()
				link.allowance.Store(beforeCut)
				link.begin(s.paid(call))
				<-link.stopped
				if cut.silent {
					s.check(link.goSilent())
					s.awaitSign()
				}
				link.close()
				if cut.key == "" {
					s.awaitSign()
				}

				if res := s.retry(call); !bytes.Equal(res.Body, download()[:cut.size]) {
					t.Fatalf("%+v: the retry got %d bytes, which are not the result", cut, len(res.Body))
				}
				runs += cut.runs
				s.ExpectTotals(runs, i+1)
			}
		})
	}
}

func TestDeliveryToABuyerWhoVanishedIsPaidOnce(t *testing.T) {
	t.Parallel()
	for _, version := range httpVersions {
		t.Run(fmt.Sprint("http", version), func(t *testing.T) {
			s := startSecureShop(t, version, "", creditRails+downloadGoods)
			account := s.buyCredit()
			site := "https://" + s.address
			for i, call := range []buyer.Request{
				s.request(http.MethodGet, "/download"),
				buyer.NewToolCall(site+"/mcp", "download", `{"by":"mcp"}`),
				buyer.NewSkillCall(site+"/a2a", "download", `{"by":"a2a"}`),
			} {
				hold, release := fault.Hold()
				s.Backend.Once(hold)
				link := s.connect()
				link.begin(account.pays(call))
				s.Eventually("the backend to be called", func() bool { return s.Backend.Count() == i+1 })
				s.check(link.goSilent())
				s.send(s.request(http.MethodGet, "/")) // so that the buyer's last packets have come before the result is written
				release()
				s.awaitSign()

				res := s.send(account.pays(call))
				if !strings.Contains(string(res.Body), fmt.Sprintf(`"run":%d`, i+1)) {
					t.Fatalf("want the stored result: %s", res)
				}
				s.ExpectTotals(i+1, 1)
				s.awaitNoSign()
			}
			if left := s.send(account.pays(s.request(http.MethodGet, creditPath))); left.Body.Get("balance") != "0.97" {
				t.Errorf("want three debits: %s", left)
			}
		})
	}
}

func TestDeliveryToABuyerWhoClosesAtOnceIsConfirmed(t *testing.T) {
	t.Parallel()
	for _, version := range httpVersions {
		t.Run(fmt.Sprint("http", version), func(t *testing.T) {
			s := startSecureShop(t, version, "encode /compressed gzip", creditRails+downloadGoods)
			s.Backend.Handle(serveDownload)
			account := s.buyCredit()
			calls := 0
			for _, path := range []string{"/download?size=20", "/compressed?size=5000", "/download?size=300000"} {
				for _, leave := range []func(*buyerLink){(*buyerLink).close, (*buyerLink).reset} {
					for range 5 {
						link := s.connect()
						res, err := link.send(account.pays(s.request(http.MethodGet, path)))
						leave(link)
						s.check(err)
						s.Expect(res, http.StatusOK, "")
						calls++
					}
				}
			}
			s.expectAllDelivered()
			s.ExpectTotals(calls, 1)
		})
	}
}

func TestDeliveryToABuyerWhoPausesIsConfirmed(t *testing.T) {
	t.Parallel()
	for _, version := range httpVersions {
		t.Run(fmt.Sprint("http", version), func(t *testing.T) {
			s := startSecureShop(t, version, "", creditRails+downloadGoods)
			s.Backend.Handle(serveDownload)
			call := s.buyCredit().pays(s.request(http.MethodGet, "/download?size=1000000"))
			link := s.connect()
			link.allowance.Store(beforeCut)
			read := link.begin(call)
			<-link.stopped
			s.awaitSign()
			link.resume()
			s.check(<-read)

			if res := s.send(call); res.Header.Get("Idempotent-Replayed") != "" {
				t.Error("the next call got the old result")
			}
			s.expectAllDelivered()
			s.ExpectTotals(2, 1)
		})
	}
}

func TestDeliveryThatAWrappingHandlerFailsIsPaidOnce(t *testing.T) {
	s := startSecureShop(t, 1, "@template header As-Template 1\ntemplates @template", creditRails+downloadGoods)
	s.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "no {{ template") })
	call := s.request(http.MethodGet, "/download")
	s.Expect(s.send(s.paid(call).WithHeader("As-Template", "1")), http.StatusInternalServerError, "")
	s.awaitSign()
	if res := s.retry(call); string(res.Body) != "no {{ template" {
		t.Errorf("want the stored result: %s", res)
	}
	s.ExpectTotals(1, 1)
}

func TestDeliveryPausedNodeDebitsNobodyWhoHasLeft(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(strings.Replace(testbed.Shop(creditSite), "agent_commerce {", "log\nagent_commerce {", 1))
	account := buyCredit(bed, bed.Wallet.X402)
	const calls = 20
	input := func(i int) string { return fmt.Sprintf(`{"id":%d}`, i) }

	bed.Signal(syscall.SIGSTOP)
	bed.Eventually("the node to pause", func() bool { return isPaused(bed.PID()) })
	address := strings.TrimPrefix(bed.URL, "http://")
	for i := range calls {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprintf(conn, "POST /lookup HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n"+
			"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", address, account.token, len(input(i)), input(i))
		_ = conn.Close()
	}
	bed.Signal(syscall.SIGCONT)
	bed.Eventually("the calls to end", func() bool { return strings.Count(bed.Logs(), `"uri":"/lookup"`) >= calls })
	bed.ExpectTotals(0, 1)
	account.expectLeft(t, bed, "1.00 USDC")

	for i := range calls {
		bed.Expect(bed.Send(account.pays(bed.Post("/lookup", input(i)))), http.StatusOK, "")
	}
	bed.ExpectTotals(calls, 1)
	account.expectLeft(t, bed, "0.80 USDC")
}

// isPaused reports whether a signal has stopped every thread of the process.
func isPaused(pid int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	for _, thread := range threads {
		status, _ := os.ReadFile(thread) // a thread may have ended
		if !bytes.Contains(status, []byte("(stopped)")) {
			return false
		}
	}
	return true
}
