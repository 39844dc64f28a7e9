package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/model"
)

const chatPath = "/v1/chat/completions"

// serveModel streams as many tokens as the prompt begins with, as fast as it can.
var serveModel = model.Handler(func(prompt string) model.Reply {
	count, _, _ := strings.Cut(prompt, " ")
	words, _ := strconv.Atoi(count) // a stream of none fails its check
	return model.Reply{Input: len(prompt) / 4, Words: words}
})

// meters are the ways in which modelShop sells one model, each under a path of its name. The first is the baseline.
var meters = []struct{ name, settings string }{
	{"unmetered", ""},
	{"rates", "meter {\nrate 0.0000001 USDC body /usage/prompt_tokens\nrate 0.0000004 USDC body /usage/completion_tokens\n}"},
	{"llm", "meter llm {\nmodel small USDC input 0.10 output 0.40\n}"},
}

func modelShop() gateway {
	lines := "rail credit {\npack bulk 100000 USDC\n}\n"
	for _, meter := range meters {
		lines += fmt.Sprintf("capability %[1]s {\nroute POST /%[1]s\nbackend POST %[2]s\nprice 0.10 USDC\nflow deferred\n%[3]s\n}\n",
			meter.name, chatPath, meter.settings)
	}
	return shop("x402", lines)
}

// streamer buys streams one at a time, and counts them.
type streamer struct {
	stage *stage
	// pay readies a call. It is not timed.
	pay   func(context.Context, buyer.Request) (buyer.Request, error)
	calls int64
}

// stream buys an answer of so many tokens, checks it, and returns the wait for the first.
func (s *streamer) stream(ctx context.Context, meter string, promptBytes, tokens int) (time.Duration, error) {
	prompt := strconv.Itoa(tokens) + strings.Repeat(" abc", promptBytes/4)
	body := fmt.Sprintf(`{"model":"small","stream":true,"max_tokens":%d,"messages":[{"role":"user","content":%q}]}`, tokens, prompt)
	call, err := s.pay(ctx, buyer.NewRequest(http.MethodPost, s.stage.url("/"+meter), body))
	if err != nil {
		return 0, err
	}
	began := time.Now()
	res, err := call.Open(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { _ = res.Body.Close() }()
	if res.StatusCode != http.StatusOK {
		refusal, _ := io.ReadAll(res.Body)
		return 0, fmt.Errorf("%s: %d %s", meter, res.StatusCode, refusal)
	}

	var first time.Duration
	got := 0
	lines := bufio.NewScanner(res.Body)
	for lines.Scan() {
		if !bytes.Contains(lines.Bytes(), []byte(`"delta":{"content":`)) {
			continue
		}
		if got == 0 {
			first = time.Since(began)
		}
		got++
	}
	s.calls++
	if lines.Err() == nil && got != tokens {
		return 0, fmt.Errorf("%s: the stream had %d of %d tokens", meter, got, tokens)
	}
	return first, lines.Err()
}

// firstTokens adds the median wait for a stream's first token, under each meter. They take turns, so that noise falls on all alike.
func (s *streamer) firstTokens(ctx context.Context, figures *table, name string, promptBytes int) error {
	const rounds = 301
	waits := make([][]time.Duration, len(meters))
	for range rounds {
		for i, meter := range meters {
			wait, err := s.stream(ctx, meter.name, promptBytes, 1)
			if err != nil {
				return err
			}
			waits[i] = append(waits[i], wait)
		}
	}
	line := []any{fmt.Sprintf("First token %s, after a prompt of %d KB, ms", name, promptBytes/1000)}
	for _, all := range waits {
		slices.Sort(all)
		line = append(line, all[rounds/2])
	}
	figures.add(line...)
	return nil
}

// cpuPerToken adds the gateway's CPU for each token of a stream, under each meter. It must not grow with the stream.
func (s *streamer) cpuPerToken(ctx context.Context, figures *table, name string, tokens int) error {
	line := []any{fmt.Sprintf("CPU for each of %d tokens %s, µs", tokens, name)}
	for _, meter := range meters {
		each, _, err := s.stage.cpuEach(func() error {
			_, err := s.stream(ctx, meter.name, 1000, tokens)
			return err
		})
		if err != nil {
			return err
		}
		line = append(line, float64(each.Microseconds())/float64(tokens))
	}
	figures.add(line...)
	return nil
}

// payOnCredit buys a pack with the first call.
func payOnCredit(on *stage) func(context.Context, buyer.Request) (buyer.Request, error) {
	var header http.Header
	return func(ctx context.Context, call buyer.Request) (buyer.Request, error) {
		if header == nil {
			paid, err := withCredit(ctx, call, on.listen)
			header = paid.Header
			return paid, err
		}
		call.Header = header
		return call, nil
	}
}

// payByWallet signs for each call: by upto if it is metered, and otherwise for its exact price.
func payByWallet(*stage) func(context.Context, buyer.Request) (buyer.Request, error) {
	wallet := buyer.NewWallet()
	return func(ctx context.Context, call buyer.Request) (buyer.Request, error) {
		challenge, err := call.Send(ctx)
		if err != nil {
			return call, err
		}
		sign := wallet.Upto
		if strings.HasSuffix(call.URL, meters[0].name) {
			sign = wallet.X402
		}
		proof, err := sign(challenge)
		return call.With(proof), err
	}
}

// meteredStreams is the trial of what metering adds to a stream.
func (b *bench) meteredStreams(ctx context.Context) (table, error) {
	figures := table{{"One buyer's streams", "Fixed price", "`rate`", "`meter llm`"}}
	for _, way := range []struct {
		row
		pay func(*stage) func(context.Context, buyer.Request) (buyer.Request, error)
	}{
		{row{name: "on credit", gateway: modelShop(), prepaid: true, want: proxied}, payOnCredit},
		{row{name: "from a wallet", gateway: modelShop(), want: sold}, payByWallet},
	} {
		if b.skips(way.name) {
			continue
		}
		err := b.play(ctx, way.row, func(on *stage) (int64, error) {
			s := &streamer{stage: on, pay: way.pay(on)}
			err := s.measure(ctx, &figures, way.name)
			return s.calls, err
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", way.name, err)
		}
	}
	return figures, nil
}

func (s *streamer) measure(ctx context.Context, figures *table, name string) error {
	for _, promptBytes := range []int{1000, 100_000} {
		if err := s.firstTokens(ctx, figures, name, promptBytes); err != nil {
			return err
		}
	}
	for _, tokens := range []int{1000, 10_000, 100_000} {
		if err := s.cpuPerToken(ctx, figures, name, tokens); err != nil {
			return err
		}
	}
	return nil
}
