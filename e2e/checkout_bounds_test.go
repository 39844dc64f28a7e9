package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

const checkoutScope = "127.0.0.1/test"

// storedBytes is the size of all sessions and idempotency records.
func (b *checkoutBed) storedBytes() int64 {
	b.t.Helper()
	return b.Documents("checkout-session").Bytes + b.Documents("checkout-request").Bytes
}

// cartOfItems returns the cart with so many different items, each with an id of some length.
func (b *checkoutBed) cartOfItems(count, idLength int) string {
	line := `{"id":"%0*d"}`
	if b.name == "ucp" {
		line = `{"item":{"id":"%0*d"},"quantity":1}`
	}
	lines := make([]string, count)
	for i := range lines {
		lines[i] = fmt.Sprintf(line, idLength, i)
	}
	return buyer.JSON(b.cart).Set("line_items", buyer.JSON("["+strings.Join(lines, ",")+"]")).String()
}

// fill opens large sessions from an address until one is refused.
func (b *checkoutBed) fill(address string) {
	b.t.Helper()
	for range 100 {
		res := b.Send(b.call(http.MethodPost, "", b.cartOfItems(20, 500)).WithHeader("X-Forwarded-For", address))
		if res.Status != http.StatusCreated {
			b.expectError(b.valid(res), 429, "rate_limited")
			return
		}
	}
	b.t.Fatal("the client's storage has no bound")
}

func TestCheckoutBoundsFieldsAndSessions(t *testing.T) {
	checkoutEach(t, func(t *testing.T, b *checkoutBed) {
		long := strings.Repeat("x", 60_000)
		for _, cart := range []string{
			buyer.JSON(b.cart).Set("buyer.first_name", long).String(),
			buyer.JSON(b.cart).Set("discounts.codes", []string{long}).String(),
			strings.Replace(b.cart, "Austin", long, 1),
			b.cartOfItems(1, 513),
		} {
			b.expectError(b.send(b.call(http.MethodPost, "", cart)), 400, "input_invalid")
		}
		b.expectError(b.send(b.call(http.MethodPost, "", b.cartOfItems(100, 500))), 413, "input_too_large")
		if stored, quotes := b.storedBytes(), b.Backend.Count(); stored != 0 || quotes != 0 {
			t.Errorf("refused carts stored %d bytes and were quoted %d times", stored, quotes)
		}
	})
}

func TestCheckoutBoundsEachClient(t *testing.T) {
	checkoutEach(t, func(t *testing.T, b *checkoutBed) {
		b.reconfigure(trustLoopback + checkoutSite("max_stored 1MiB", "", ""))
		from := func(r buyer.Request) buyer.Request { return r.WithHeader("X-Forwarded-For", "192.0.2.1") }
		ready := "/" + b.expect(b.send(from(b.call(http.MethodPost, "", b.cart))), b.ready, "").Get("id")
		unwanted := "/" + b.expect(b.send(from(b.call(http.MethodPost, "", b.cart))), b.ready, "").Get("id")
		b.fill("192.0.2.1")

		// The count is the journal's, so a restart frees nothing. Updates are kept too, and so are refused.
		b.Restart()
		b.fill("192.0.2.1")
		b.expectError(b.send(from(b.call(b.updateMethod, ready, b.cartOfItems(20, 500)))), 429, "rate_limited")
		if stored := b.storedBytes(); stored > 256<<10 {
			t.Errorf("one client has stored %d bytes", stored)
		}

		b.expect(b.send(from(b.completion(ready, b.grant(stripe.CardVisa)))), "completed", "")
		b.expect(b.send(from(b.call(http.MethodPost, unwanted+"/cancel", ""))), "canceled", "")
		other := b.call(http.MethodPost, "", b.cart).WithHeader("X-Forwarded-For", "192.0.2.2")
		b.expect(b.send(other.WithHeader("Authorization", "Bearer second-token")), b.ready, "")
		b.expectBooks(1, 1, checkoutTotal)
	})
}

func TestCheckoutManyAddressesKeepNobodyOut(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutUCP)
	b.Start(trustLoopback + checkoutSite("max_stored 1MiB", "", ""))
	for i := range 30 {
		b.fill(fmt.Sprintf("192.0.2.%d", i+1))
	}
	if stored := b.storedBytes(); stored < 400<<10 || stored > 512<<10 {
		t.Errorf("strangers have stored %d bytes of their 512 KiB", stored)
	}
	b.expect(b.send(b.completion(b.open(), b.grant(stripe.CardVisa))), "completed", "")
	b.checkoutDialect = checkoutACP
	b.expect(b.send(b.completion(b.open(), b.grant(stripe.CardVisa))), "completed", "")
	b.expectBooks(2, 2, 2*checkoutTotal)
}

func TestCheckoutIsRateLimited(t *testing.T) {
	checkoutEach(t, func(t *testing.T, b *checkoutBed) {
		b.reconfigure(checkoutSite("", "", "rate_limit 2 30d"))
		session := b.open()
		b.expect(b.send(b.completion(session, b.grant(stripe.CardVisa))), "completed", "") // it counts once
		limited := b.send(b.call(http.MethodGet, session, ""))
		b.expectError(limited, 429, "rate_limited")
		if limited.Header.Get("Retry-After") == "" {
			t.Errorf("no Retry-After: %s", limited)
		}

		b.reconfigure(checkoutSite("", "", "rate_limit {\nunpaid 1 30d\n}"))
		session = b.open()
		b.expectError(b.send(b.call(http.MethodPost, "", b.cart)), 429, "rate_limited")
		b.expect(b.send(b.completion(session, b.grant(stripe.CardVisa))), "completed", "")
		b.expectBooks(2, 2, 2*checkoutTotal)
	})
}

func TestCheckoutAPlatformPaysDespiteOthersFailures(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutUCP)
	b.Start(checkoutSite("", "", "rate_limit {\nfailed_proofs 1 30d\n}"))
	session := b.open()
	b.expect(b.send(b.completion(session, "spt_unknown")), b.ready, b.declined)
	b.expectError(b.send(b.completion(session, b.grant(stripe.CardVisa))), 429, "rate_limited")

	b.checkoutDialect = checkoutACP
	b.expect(b.send(b.completion(b.open(), b.grant(stripe.CardVisa))), "completed", "")
	b.expectBooks(1, 1, checkoutTotal)
}

func TestCheckoutTellsTheShopOfTestMoney(t *testing.T) {
	checkoutEach(t, func(t *testing.T, b *checkoutBed) {
		b.expect(b.send(b.completion(b.open(), b.grant(stripe.CardVisa))), "completed", "")
		b.expectBooks(1, 1, checkoutTotal)
		for _, call := range b.Backend.Requests() {
			if call.Header.Get("Agent-Payment-Mode") != "test" {
				t.Errorf("the shop got %v", call.Header)
			}
		}
	})
}

func TestCheckoutTokens(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutACP)
	site := checkoutSite("", "allow_loopback\nplatform {$PLATFORM}/profile {\napi_key platform-key\n}", "")
	b.Start(site)
	expectThrottled(t, b.Bed, b.call(http.MethodPost, "", b.cart).WithHeader("Authorization", "Bearer a-guess"))
	b.open()

	b.Restart()
	expectThrottled(t, b.Bed, b.Post("/.well-known/agent-commerce/order-events", "{}").WithHeader("Authorization", "Bearer a-guess"))
	b.Expect(b.report(`{"event_id":"e0","order_id":"7","type":"shipped"}`), 404, "not_found")

	b.Restart()
	b.checkoutDialect = checkoutUCP
	create := b.call(http.MethodPost, "", b.cart)
	expectThrottled(t, b.Bed, create.WithHeader("X-API-Key", "a-guess"))
	b.expect(b.send(create.WithHeader("X-API-Key", "platform-key")), b.ready, "")

	for _, token := range []string{"first-token", "second-token", "shop-token", "platform-key"} {
		if err := b.TryReload(strings.Replace(site, token, "x", 1)); err == nil || !strings.Contains(err.Error(), "openssl rand") {
			t.Errorf("one character in place of %s: %v", token, err)
		}
	}
}

func TestCheckoutASilentReceiverDelaysNoOther(t *testing.T) {
	t.Parallel()
	const waiting = 260
	b := newCheckoutBed(t, checkoutACP)
	other := b.NewBackend()
	b.Start(strings.Replace(checkoutSite("", "", ""), "{$PLATFORM}/unused", other.URL, 1))
	session := b.open()
	b.expect(b.send(b.completion(session, b.grant(stripe.CardVisa))), "completed", "")
	b.Eventually("the order's webhook", func() bool { return b.webhooks.Count() == 1 })
	b.Stop()

	// Copies of that order wait for the first platform, and the last one for the second.
	j := b.OpenJournal()
	placed, err := j.Document(t.Context(), checkoutScope, "checkout-order", session[1:])
	if err != nil {
		t.Fatal(err)
	}
	var backlog []*journal.Document
	for i := range waiting + 1 {
		order := buyer.JSON(placed.Data).Set("announced", 0)
		if i == waiting {
			order = order.Set("client.webhook", "second")
		}
		due := time.Now().Add(time.Duration(i-2*waiting) * time.Second)
		backlog = append(backlog, &journal.Document{Scope: placed.Scope, Kind: placed.Kind, ID: fmt.Sprint(i), DueAt: due, Data: order})
	}
	if err := j.Save(t.Context(), backlog...); err != nil {
		t.Fatal(err)
	}
	if err := j.Close(); err != nil {
		t.Fatal(err)
	}

	hold, release := fault.Hold()
	defer release()
	b.webhooks.Set(hold)
	b.Restart()
	b.Eventually("the other platform's webhook", func() bool { return other.Count() > 0 })
	if tried := b.webhooks.Count() - 1; tried > waiting/2 {
		t.Errorf("it waited for %d webhooks to the silent receiver", tried)
	}

	release()
	b.Eventually("the backlog to arrive", func() bool { return b.webhooks.Count() > waiting })
}
