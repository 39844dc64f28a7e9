package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
)

const sessionsPath = "/checkout_sessions"

// A checkout's rows count orders as backend runs and card charges as settlements. A quote shows
// in the answer, as its line's title.
var (
	checkoutShop = caddy(`agent_commerce {
		journal sqlite "$DIR/journal.db"
		rail stripe {
			secret_key sk_test_bench
			profile profile_bench
			api $FACILITATOR
		}
		checkout {
			quote POST /quote
			order POST /order
			expose acp
		}
		adapter acp {
			token benchmark
		}
	}
	` + proxy)
	sessionOpened = outcome{status: http.StatusCreated, result: true}
)

// asCheckout makes a row's calls ACP's. Each is prepared from a create that, having no key, is refused.
func asCheckout(r row) row {
	r.gateway, r.path = checkoutShop, sessionsPath
	r.body = `{"currency":"usd","capabilities":{},"line_items":[{"id":"report"}],"buyer":{"email":"buyer@example.com"}}`
	r.header = http.Header{"Authorization": {"Bearer benchmark"}, "Api-Version": {"2026-04-17"}}
	return r
}

func openSession(_ buyer.Wallet, create buyer.Request, _ *buyer.Response) (buyer.Request, error) {
	return create.WithHeader("Idempotency-Key", rand.Text()), nil
}

// completeSession opens its session before the clock starts.
func completeSession(_ buyer.Wallet, create buyer.Request, _ *buyer.Response) (buyer.Request, error) {
	call := create.WithHeader("Idempotency-Key", rand.Text())
	session, err := call.Send(context.Background())
	if err != nil {
		return call, err
	}
	call.URL += "/" + session.Body.Get("id") + "/complete"
	call.Body = fmt.Appendf(nil, `{"payment_data":{"handler_id":"card_tokenized","instrument":{"type":"card","credential":{"type":"spt","token":"spt_%s"}}}}`, rand.Text())
	return call, nil
}

// handler is the usual service or, for a checkout's row, a shop's two endpoints and Stripe's.
func (s *services) handler(r row, usual http.HandlerFunc) http.Handler {
	if r.path != sessionsPath {
		return usual
	}
	mux := http.NewServeMux()
	answer := func(pattern string, body func() string) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, body())
		})
	}
	answer("POST /quote", func() string {
		return `{"currency":"USD","total":500,"lines":[{"id":"report","title":"` + filler + `","unit_amount":500,"quantity":1}]}`
	})
	answer("POST /order", func() string { return fmt.Sprintf(`{"id":%d,"url":"https://shop.example/orders"}`, s.runs.Add(1)) })
	answer("GET /v1/shared_payment/granted_tokens/", func() string { return `{"usage_limits":{"currency":"usd","max_amount":500}}` })
	answer("POST /v1/payment_intents", func() string {
		return fmt.Sprintf(`{"id":"pi_%d","status":"succeeded","amount":500,"currency":"usd"}`, s.settlements.Add(1))
	})
	answer("POST /v1/payment_intents/{id}", func() string { return `{}` })
	return mux
}
