package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
)

// creditShop also sells a pack that outlasts any run.
var creditShop = shop("x402", "rail credit {\npack bulk 100000 USDC\n}")

// withCredit buys a pack, and returns the call with its token.
func withCredit(ctx context.Context, call buyer.Request, addr string) (buyer.Request, error) {
	pack, err := buyer.NewRequest(http.MethodPost, "http://"+addr+"/.well-known/agent-commerce/credit/bulk", "").Buy(ctx, buyer.NewWallet().X402)
	if err != nil {
		return call, err
	}
	if pack.Status != http.StatusOK {
		return call, fmt.Errorf("buying a pack: %s", pack)
	}
	return call.With(buyer.Credit(pack.Body.Get("token"))), nil
}

// driveSequence times one buyer who makes the row's calls one after another,
// from the first request on, and pays whenever challenged.
func driveSequence(ctx context.Context, r row, gateway *process, addr string) (sample, int64, error) {
	cpuBefore, err := gateway.cpu()
	began, wallet := time.Now(), buyer.NewWallet()
	call := buyer.NewRequest(http.MethodPost, "http://"+addr+r.path, query)
	if err == nil && r.prepaid {
		call, err = withCredit(ctx, call, addr)
	}
	var latencies []time.Duration
	for err == nil && len(latencies) < r.sequence {
		sent := time.Now()
		var answer *buyer.Response
		if answer, err = call.Buy(ctx, wallet.X402); err == nil && !bytes.Contains(answer.Body, []byte(filler)) {
			err = fmt.Errorf("wrong answer: %s", answer)
		}
		latencies = append(latencies, time.Since(sent))
	}
	elapsed := time.Since(began)
	cpuAfter, errAfter := gateway.cpu()
	peak, errPeak := gateway.peakMB()
	if err := errors.Join(err, errAfter, errPeak); err != nil {
		return sample{}, 0, err
	}
	slices.Sort(latencies)
	return newSample(latencies, elapsed, cpuAfter-cpuBefore, peak), int64(r.sequence), nil
}
