package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

var peakResident = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// expectPeakMemory checks the most that Caddy has had in memory, where that can be known.
func expectPeakMemory(t *testing.T, bed *testbed.Bed, limitMB int) {
	t.Helper()
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", bed.PID())) // only Linux has it
	found := peakResident.FindSubmatch(status)
	if found == nil {
		return
	}
	kilobytes, _ := strconv.Atoi(string(found[1]))
	t.Logf("Caddy's peak was %d MB", kilobytes/1000)
	if kilobytes/1000 > limitMB*memoryOverhead() {
		t.Errorf("Caddy's peak was over %d MB", limitMB)
	}
}

// memoryOverhead is how many times its memory a program takes, since the race detector shadows all of it.
func memoryOverhead() int {
	build, _ := debug.ReadBuildInfo()
	if slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 4
	}
	return 1
}

// beginUpload declares a body, and sends all of it but the last bytes, as far as the gateway reads.
// It returns a function that waits for the answer's status.
func beginUpload(t *testing.T, bed *testbed.Bed, path, header string, body []byte, sent *atomic.Int64) (status func() int) {
	conn, err := net.Dial("tcp", strings.TrimPrefix(bed.URL, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go func() {
		fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\n%sContent-Length: %d\r\n\r\n",
			path, conn.RemoteAddr(), header, len(body))
		if _, err := conn.Write(body[:len(body)-10]); err == nil {
			sent.Add(1)
		}
	}()
	return func() int {
		res, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil { // the gateway has closed on the rest of the body
			return 0
		}
		defer res.Body.Close()
		return res.StatusCode
	}
}

func jsonOfSize(size int) []byte {
	return fmt.Appendf(nil, `{"text":"%s"}`, strings.Repeat("x", size-len(`{"text":""}`)))
}

func TestUnfinishedUploadsTakeBoundedMemory(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ lines, path, header string }{
		"unpaid":          {"", "/lookup", ""},
		"claiming to pay": {"", "/lookup", "Payment-Signature: e30\r\n"},
		"over MCP":        {"", "/mcp", ""},
		"beside a gate":   {"pass *\nadapter mcp {\ngate {\nprice 1 USDC\n}\n}", "/other", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.New(t)
			bed.Start(testbed.Shop("{$RAIL_X402}\n" + lookupCapability + "\n" + c.lines))
			body := jsonOfSize(32 << 20)
			var sent atomic.Int64
			var statuses []func() int
			for range 100 {
				statuses = append(statuses, beginUpload(t, bed, c.path, c.header, body, &sent))
			}
			bed.Eventually("the first uploads to stall", func() bool { return sent.Load() >= 2 })

			bed.Expect(bed.Buy(bed.Post("/lookup", string(jsonOfSize(70_000))), bed.Wallet.X402), http.StatusOK, "")
			counts := map[int]int{}
			for _, status := range statuses {
				counts[status()]++
			}
			if counts[http.StatusRequestTimeout] == 0 || counts[http.StatusRequestTimeout]+counts[http.StatusServiceUnavailable]+counts[0] != 100 {
				t.Errorf("want each upload dropped or refused, got %v", counts)
			}
			expectPeakMemory(t, bed, 600)

			// All the room is back.
			bed.Expect(bed.Buy(bed.Post("/lookup", string(body)), bed.Wallet.X402), http.StatusOK, "")
			bed.ExpectTotals(2, 2)
		})
	}
}

func TestALimitedAddressCannotUpload(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop("{$RAIL_X402}\nrate_limit 1 1h\n" + lookupCapability))
	bed.Expect(bed.Send(bed.Post("/lookup", "{}")), http.StatusPaymentRequired, "payment_required")
	// A body that was read would be dropped with 408 instead.
	if status := beginUpload(t, bed, "/lookup", "Expect: 100-continue\r\n", jsonOfSize(1<<20), new(atomic.Int64))(); status != http.StatusTooManyRequests && status != 0 {
		t.Errorf("got %d", status)
	}
}

func TestABodyOfUnknownLengthIsReadWhole(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Backend.Handle(func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, size)
	})
	bed.Start(testbed.Shop("capability echo {\nroute POST /echo\nprice free\nmax_body 1MiB\n}"))
	for _, size := range []int{100, 32 << 10, 32<<10 + 1, 256 << 10, 256<<10 + 1, 1 << 20, 1<<20 + 1} {
		res, err := http.Post(bed.URL+"/echo", "application/json", io.MultiReader(bytes.NewReader(jsonOfSize(size))))
		if err != nil {
			t.Fatal(err)
		}
		answer, _ := io.ReadAll(res.Body)
		res.Body.Close()
		if fits := size <= 1<<20; fits && string(answer) != strconv.Itoa(size) || !fits && res.StatusCode != http.StatusRequestEntityTooLarge {
			t.Errorf("%d bytes: got %d %s", size, res.StatusCode, answer)
		}
	}
}

// discardingBuyer sends a call, and keeps only its status and the length of its body.
func discardingBuyer(t *testing.T, call buyer.Request) (status int, size int64) {
	req, _ := http.NewRequestWithContext(t.Context(), call.Method, call.URL, bytes.NewReader(call.Body))
	req.Header = call.Header
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Error(err)
		return 0, 0
	}
	defer res.Body.Close()
	size, _ = io.Copy(io.Discard, res.Body)
	return res.StatusCode, size
}

// It does not run in parallel, since it fills the machine by itself.
func TestLargeResultsTakeBoundedMemory(t *testing.T) {
	bed := testbed.New(t)
	result := bytes.Repeat([]byte("x"), 8<<20)
	bed.Backend.Handle(func(w http.ResponseWriter, r *http.Request) {
		request, _ := io.ReadAll(r.Body)
		if len(request)%2 == 0 { // the others come in chunks
			w.Header().Set("Content-Length", strconv.Itoa(len(result)))
		}
		_, _ = w.Write(result)
	})
	bed.Facilitator.Settle.Set(fault.Delay(2 * time.Second))
	bed.Start(testbed.Shop("{$RAIL_X402}\n" + strings.Replace(lookupCapability, "timeout 2m", "", 1)))

	var served atomic.Int64
	var buying sync.WaitGroup
	for _, call := range manyPaidLookups(bed, bed.Wallet, 400) {
		buying.Go(func() {
			switch status, size := discardingBuyer(t, call); {
			case status == http.StatusOK && size == int64(len(result)):
				served.Add(1)
			case status != http.StatusServiceUnavailable && status != http.StatusGatewayTimeout:
				t.Errorf("got %d, with %d bytes", status, size)
			}
		})
	}
	buying.Wait()
	expectPeakMemory(t, bed, 800)
	t.Logf("%d of 400 were served", served.Load())
	if paid := len(bed.Transfers()); served.Load() == 0 || int(served.Load()) != paid {
		t.Errorf("%d were served, and %d paid", served.Load(), paid)
	}
}
