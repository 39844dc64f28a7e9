package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
)

// callsInTurn is how many calls a buyer makes in a trial of the wait.
const callsInTurn = 100

// deferredShop answers before it settles, as far as each payer has earned that.
var deferredShop = shop("x402", "flow deferred")

// wait is what one buyer's calls in turn took.
type wait struct {
	total, median time.Duration
	// peakMB is the gateway's.
	peakMB float64
}

// waits are those of an unmodified @x402/fetch, over TLS and with a facilitator that takes as long as a real one.
type waits struct {
	middleware, defaultFlow, newWallet, returningWallet, credit wait
}

// measureWaits runs the quick trials one by one. The two slow ones are idle nearly all the time, so they run side by side.
func (b *bench) measureWaits(ctx context.Context) (w waits, err error) {
	if err := b.visit(ctx, row{gateway: deferredShop, want: sold}, &w.newWallet, &w.returningWallet); err != nil {
		return w, fmt.Errorf("flow deferred: %w", err)
	}
	if err := b.visit(ctx, row{gateway: creditShop, prepaid: true, want: proxied}, &w.credit); err != nil {
		return w, fmt.Errorf("credit: %w", err)
	}
	slow, ctx := errgroup.WithContext(ctx)
	slow.Go(func() error { return b.visit(ctx, row{gateway: shop("x402", ""), want: sold}, &w.defaultFlow) })
	time.Sleep(3 * time.Second) // so that the programs do not start at the same time
	slow.Go(func() error { return b.visit(ctx, row{gateway: goMiddleware, want: sold}, &w.middleware) })
	err = slow.Wait()
	return w, err
}

// visit has a new wallet make its calls at a new gateway, once for each wait that it fills in.
// The wallet returns only when all of its payments have settled.
func (b *bench) visit(ctx context.Context, r row, visits ...*wait) error {
	wallet := buyer.NewWallet()
	return b.play(ctx, overTLS(r), func(s *stage) (calls int64, err error) {
		for _, visit := range visits {
			if *visit, err = buyInTurn(ctx, s, wallet, r.prepaid); err != nil {
				return calls, err
			}
			calls += callsInTurn
			s.world.awaitSettlements(calls * r.want.settlements)
		}
		return calls, nil
	})
}

// inTurnOrder is the input of the client's script.
type inTurnOrder struct {
	PrivateKey string `json:"privateKey"`
	URL        string `json:"url"`
	Body       string `json:"body"`
	Calls      int    `json:"calls"`
	// Result is the answer that every call must get.
	Result string `json:"result"`
	// Pack, if set, is the address of the credit that pays for the calls.
	Pack string `json:"pack,omitempty"`
}

func buyInTurn(ctx context.Context, s *stage, wallet buyer.Wallet, prepaid bool) (wait, error) {
	order := inTurnOrder{PrivateKey: wallet.PrivateKey(), URL: s.url("/paid"), Body: query, Calls: callsInTurn, Result: result}
	if prepaid {
		order.Pack = s.url(packsPath + "dollar")
	}
	input, err := json.Marshal(order)
	if err != nil {
		return wait{}, err
	}
	client := exec.CommandContext(ctx, "node", "interop/clients/x402-in-turn.mjs")
	client.Env = append(os.Environ(), "NODE_EXTRA_CA_CERTS="+filepath.Join(s.dir, certificateFile))
	client.Stdin = bytes.NewReader(input)
	client.Stderr = os.Stderr
	output, err := client.Output()
	if err != nil {
		return wait{}, fmt.Errorf("the client, which needs Node 22 and `interop/install`: %w", err)
	}
	var millis []float64
	if err := json.Unmarshal(output, &millis); err != nil {
		return wait{}, err
	}

	var w wait
	duration := func(millis float64) time.Duration { return time.Duration(millis * float64(time.Millisecond)) }
	for _, each := range millis {
		w.total += duration(each)
	}
	slices.Sort(millis)
	w.median = duration(millis[len(millis)/2])
	w.peakMB, err = s.gateway.peakMB()
	return w, err
}

// buyersWait is the trial of the waits.
func (b *bench) buyersWait(ctx context.Context) (table, error) {
	w, err := b.measureWaits(ctx)
	if err != nil {
		return nil, err
	}
	return w.table(), nil
}

func (w waits) table() table {
	figures := table{{fmt.Sprint(callsInTurn, " calls in turn"), "All, s", "Median, ms", "Peak, MB"}}
	add := func(name string, w wait) {
		figures.addQuietly(name, w.total.Seconds(), fmt.Sprintf("%.1f", w.median.Seconds()*1000), w.peakMB)
	}
	add("`flow deferred`, a new wallet", w.newWallet)
	add("`flow deferred`, the same wallet again", w.returningWallet)
	add("Credit, the pack included", w.credit)
	add("The default flow", w.defaultFlow)
	add("The Go middleware", w.middleware)
	return figures
}
