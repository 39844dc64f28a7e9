package facilitator

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const supportedAnswer = `{"kinds":[
	{"x402Version":1,"scheme":"upto","network":"eip155:8453"},
	{"x402Version":2,"scheme":"upto","network":"eip155:*","extra":{"facilitatorAddress":"any"}},
	{"x402Version":2,"scheme":"upto","network":"eip155:8453","extra":{"facilitatorAddress":"base"}}],
	"signers":{"eip155:*":["a"],"eip155:8453":["b"],"solana:*":["c"]},"extensions":["bazaar"]}`

func TestSupportIsReadByNetworkAndFamily(t *testing.T) {
	support, ok := readSupport([]byte(supportedAnswer))
	if !ok {
		t.Fatal("unreadable")
	}
	for network, want := range map[string]string{
		base: `{"facilitatorAddress":"base"}`, "eip155:1": `{"facilitatorAddress":"any"}`, "solana:x": "",
	} {
		if kind, _ := support.Kind("upto", network); string(kind.Extra) != want {
			t.Errorf("%s has %s", network, kind.Extra)
		}
	}
	if signers := support.SignersOn(base); !slices.Equal(signers, []string{"b", "a"}) {
		t.Errorf("signers %v", signers)
	}
	if !support.HasExtension("bazaar") || support.HasExtension("other") {
		t.Errorf("extensions %v", support.Extensions)
	}
	if _, ok := readSupport([]byte(`{"kinds":[],"signers":["a"],"extensions":[{}]}`)); !ok {
		t.Error("odd signers and extensions cost the kinds")
	}
	if _, ok := readSupport([]byte(`{"error":"busy"}`)); ok {
		t.Error("an answer without kinds was taken for one")
	}
}

func TestSupportIsLearnedOnceAndOutlivesAFailure(t *testing.T) {
	var calls atomic.Int32
	var working atomic.Bool
	client, _ := serve(t, nil, func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		if !working.Load() {
			w.WriteHeader(http.StatusBadGateway)
		}
		_, _ = io.WriteString(w, supportedAnswer)
	})
	// askAgain lets the pause between attempts pass, and waits for the attempt that follows.
	askAgain := func() {
		k := &client.knowledge
		k.mu.Lock()
		k.next = time.Time{}
		k.mu.Unlock()
		client.Known()
		for asking := true; asking; time.Sleep(time.Millisecond) {
			k.mu.Lock()
			asking = k.asking
			k.mu.Unlock()
		}
	}

	askAgain()
	if calls.Load() != 0 {
		t.Fatal("Known made a call before the site had started")
	}
	if _, err := client.Await(t.Context()); !errors.Is(err, pipeline.ErrUnavailable) {
		t.Fatalf("while the facilitator is down: %v", err)
	}

	working.Store(true)
	askAgain()
	before := calls.Load()
	for range 10 {
		if _, err := client.Await(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	if calls.Load() != before {
		t.Error("a known answer was asked for again")
	}

	working.Store(false)
	askAgain()
	if calls.Load() == before || client.Known() == nil {
		t.Errorf("after a refresh that failed: %d more calls, %v", calls.Load()-before, client.Known())
	}
}
