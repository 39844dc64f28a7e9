package e2e

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/need"
)

const downloadGoods = `
	capability download {
		route GET /download
		price 0.01 USDC
		expose http mcp a2a
		timeout 5m
	}
	capability compressed {
		route GET /compressed
		price 0.01 USDC
	}`

// download is 20 MiB that do not compress, and in which a misplaced piece shows.
var download = sync.OnceValue(func() []byte {
	content := make([]byte, 20<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
})

// serveDownload serves as many bytes of it as the query's size says, with ranges.
func serveDownload(w http.ResponseWriter, r *http.Request) {
	size, _ := strconv.Atoi(r.URL.Query().Get("size"))
	w.Header().Set("Content-Type", "text/plain")
	w.Header().Set("Etag", `"v1"`)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(download()[:size]))
}

func startDownloads(t *testing.T) *testbed.Bed {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(creditRails + downloadGoods))
	bed.Backend.Handle(serveDownload)
	return bed
}

func TestDeliveryOfALargeResultResumesWithCurl(t *testing.T) {
	curl := need.Program(t, "curl")
	bed := startDownloads(t)
	account := buyCredit(bed, bed.Wallet.X402)
	call := account.pays(bed.Get(fmt.Sprint("/download?size=", len(download())))).WithHeader("Accept", "*/*")

	cut, err := call.Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	start := make([]byte, 100_000)
	if _, err := io.ReadFull(cut.Body, start); err != nil {
		t.Fatal(err)
	}
	_ = cut.Body.Close()
	if receipt := bed.Receipt(&buyer.Response{Header: cut.Header}); receipt.Get("delivery.status") == "delivered" {
		t.Fatalf("the download was cut short: %s", receipt)
	}

	file := bed.WriteFile("download", string(start))
	resume := exec.CommandContext(t.Context(), curl, "--disable", "--noproxy", "*", "--fail", "--no-progress-meter",
		"-C", "-", "-o", file, "-H", "Authorization: Bearer "+account.token, call.URL)
	if output, err := resume.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	if whole, _ := os.ReadFile(file); !bytes.Equal(whole, download()) {
		t.Errorf("the file has %d bytes, which are not the result", len(whole))
	}
	if asked := bed.Backend.Last().Header.Get("Range"); asked != "bytes=100000-" {
		t.Errorf("the backend was asked for %q", asked)
	}
	bed.ExpectTotals(2, 1)
	account.expectLeft(t, bed, "0.99 USDC")
}

func TestDeliveryOfAStoredResultResumes(t *testing.T) {
	bed := startDownloads(t)
	account := buyCredit(bed, bed.Wallet.X402)
	call := account.pays(bed.Get("/download?size=1000"))

	hold, release := fault.Hold()
	bed.Backend.Once(hold)
	leaving, leave := context.WithCancel(t.Context())
	go func() { _, _ = call.Send(leaving) }()
	bed.Eventually("the backend to be called", func() bool { return bed.Backend.Count() == 1 })
	leave()
	bed.AwaitDisconnect()
	release()

	// No piece is charged until the buyer has had the last one.
	for _, piece := range []struct {
		ranges   string
		status   int
		from, to int
	}{
		{ranges: "bytes=0-99", status: http.StatusPartialContent, to: 100},
		{ranges: "bytes=5000-", status: http.StatusRequestedRangeNotSatisfiable},
		{ranges: "bytes=100-", status: http.StatusPartialContent, from: 100, to: 1000},
	} {
		res := bed.Send(call.WithHeader("Range", piece.ranges).WithHeader("If-Range", `"v1"`))
		bed.Expect(res, piece.status, "")
		if piece.to > 0 && !bytes.Equal(res.Body, download()[piece.from:piece.to]) {
			t.Errorf("%s: got %d other bytes", piece.ranges, len(res.Body))
		}
		bed.Receipt(res)
	}
	bed.ExpectTotals(1, 1)
	account.expectLeft(t, bed, "0.99 USDC")

	if res := bed.Send(call.WithHeader("Range", "bytes=100-")); len(res.Body) != 1000 {
		t.Errorf("a new purchase gets the whole result, not %d bytes", len(res.Body))
	}
	bed.ExpectTotals(2, 1)
}

func TestDeliveryOfAShortBodyIsPaidOnce(t *testing.T) {
	bed := startDownloads(t)
	for i, size := range []int{1 << 20, 9 << 20} { // held, and flowing
		bed.Backend.Once(func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
			w.Header().Set("Content-Length", strconv.Itoa(size))
			_, _ = w.Write(download()[:size/2])
		})
		call := bed.Get(fmt.Sprint("/download?size=", size))
		res, err := call.Buy(t.Context(), bed.Wallet.X402)
		if err == nil && res.Code() != "backend_failed" {
			t.Fatalf("half of %d bytes passed for the result: %d", size, res.Status)
		}
		bed.Receipt(res)
		if res := bed.Buy(call, bed.Wallet.X402); !bytes.Equal(res.Body, download()[:size]) {
			t.Fatalf("the retry got %d and %d bytes", res.Status, len(res.Body))
		}
		bed.ExpectTotals(2*(i+1), i+1)
	}
}

func compress(coding string, content []byte) []byte {
	var encoded bytes.Buffer
	var encoder io.WriteCloser
	switch coding {
	case "zstd":
		encoder, _ = zstd.NewWriter(&encoded, zstd.WithEncoderLevel(zstd.SpeedFastest))
	case "br":
		encoder = brotli.NewWriterLevel(&encoded, brotli.BestSpeed)
	case "deflate":
		encoder = zlib.NewWriter(&encoded)
	case "bare deflate":
		encoder, _ = flate.NewWriter(&encoded, flate.BestSpeed)
	default:
		encoder = gzip.NewWriter(&encoded)
	}
	_, _ = encoder.Write(content)
	_ = encoder.Close()
	return encoded.Bytes()
}

func TestDeliveryDecodesForOtherChannels(t *testing.T) {
	bed := startDownloads(t)
	account := buyCredit(bed, bed.Wallet.X402)
	answerWith := func(label string, body []byte) {
		bed.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Encoding", label)
			_, _ = w.Write(body)
		})
	}
	tool := account.pays(mcpCall(bed, "download", `{}`))
	result := []byte(`{"name":"` + strings.Repeat("acme", 20) + `"}`)

	for _, coding := range []string{"zstd", "br", "deflate", "bare deflate", "gzip"} {
		label := strings.TrimPrefix(coding, "bare ")
		encoded := compress(coding, result)
		answerWith(label, encoded)
		if res := bed.Send(tool); res.Body.Get("result.content.0.text") != string(result) {
			t.Errorf("%s over MCP: %s", coding, res)
		}
		skill := bed.Send(account.pays(buyer.NewSkillCall(bed.URL+"/a2a", "download", `{}`)))
		if skill.Task().Get("artifacts.0.parts.0.data.name") != buyer.JSON(result).Get("name") {
			t.Errorf("%s over A2A: %s", coding, skill)
		}
		answerWith(label, encoded[:len(encoded)-3])
		if res := bed.Send(tool).Unwrapped(); res.Code() != "backend_failed" {
			t.Errorf("%s that ends early: %s", coding, res)
		}
	}

	answerWith("gzip, br", compress("br", compress("gzip", result)))
	if res := bed.Send(tool); res.Body.Get("result.content.0.text") != string(result) {
		t.Errorf("two codings: %s", res)
	}
	answerWith("zstd", compress("zstd", make([]byte, 9<<20)))
	if res := bed.Send(tool); !strings.Contains(string(res.Body), "over 8 MiB") {
		t.Errorf("a result that is too large once decoded: %s", res)
	}
	answerWith("br", compress("br", result))
	res := bed.Send(account.pays(bed.Get("/download")))
	if res.Header.Get("Content-Encoding") != "br" || !bytes.Equal(res.Body, compress("br", result)) {
		t.Errorf("HTTP can carry the backend's own bytes: %s", res)
	}
	bed.ExpectTotals(18, 1)
	account.expectLeft(t, bed, "0.88 USDC")
}
