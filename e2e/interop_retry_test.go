package e2e

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

type retryOrder struct {
	Client     string `json:"client"`
	URL        string `json:"url"`
	Cue        string `json:"cue"`
	TimeoutMS  int64  `json:"timeout"`
	PrivateKey string `json:"privateKey"`
	Token      string `json:"token,omitempty"`
}

type retriedPurchase struct {
	Error  string       `json:"error"`
	Result testbed.Echo `json:"result"`
}

func TestInteropClientsThatGiveUpAndRetryPayOnce(t *testing.T) {
	t.Parallel()
	for _, client := range []string{"x402", "mppx", "a2a", "openai"} {
		t.Run(client, func(t *testing.T) {
			t.Parallel()
			script := nodeCommand(t, "clients/retry.mjs")
			bed := testbed.New(t)
			bed.Start(testbed.Shop(creditRails + `
				rail mpp
				capability chat {
					route POST /v1/chat/completions
					price 0.01 USDC
					expose http a2a
					timeout 5m
				}`))
			timeout, _ := time.ParseDuration(testbed.ShortTimeout)
			order := retryOrder{
				Client: client, URL: bed.URL, TimeoutMS: timeout.Milliseconds(), PrivateKey: bed.Wallet.PrivateKey(),
			}
			var account creditAccount
			if client == "openai" {
				account = buyCredit(bed, bed.Wallet.X402)
				order.Token = account.token
			}

			cues := make(chan struct{}, 4)
			cue := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				select {
				case <-cues:
				case <-r.Context().Done():
				}
			}))
			t.Cleanup(cue.Close)
			order.Cue = cue.URL
			first, releaseFirst := fault.Hold()
			second, releaseSecond := fault.Hold()
			bed.Backend.Once(first, second)

			input, _ := json.Marshal(order)
			var output, stderr bytes.Buffer
			script.Stdin, script.Stdout, script.Stderr = bytes.NewReader(input), &output, &stderr
			if err := script.Start(); err != nil {
				t.Fatal(err)
			}
			exited := make(chan error, 1)
			go func() { exited <- script.Wait() }()
			for i, release := range []func(){releaseFirst, releaseSecond} {
				bed.Eventually("the backend to be called", func() bool { return bed.Backend.Count() > i || len(exited) > 0 })
				if len(exited) > 0 {
					break
				}
				cues <- struct{}{}
				bed.AwaitDisconnect()
				cues <- struct{}{}
				release()
			}
			if err := <-exited; err != nil {
				t.Fatalf("%v\n%s", err, &stderr)
			}

			var purchases [2]retriedPurchase
			if err := json.Unmarshal(output.Bytes(), &purchases); err != nil {
				t.Fatal(err)
			}
			for i, cause := range []string{`(?i)timeout|timed out`, `(?i)abort`} {
				got := purchases[i]
				if !regexp.MustCompile(cause).MatchString(got.Error) || got.Result.Run != int64(i+1) {
					t.Errorf("want an error like %s, and then the result of run %d: %+v", cause, i+1, got)
				}
			}
			if client == "openai" {
				bed.ExpectTotals(2, 1)
				account.expectLeft(t, bed, "0.98 USDC")
			} else {
				bed.ExpectTotals(2, 2)
			}
		})
	}
}
