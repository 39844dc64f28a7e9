package ap2

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	minter "github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/mandate"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/need"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// The specification's tokens come without their issuer's key, so all but that signature is checked.
func TestPublishedExamplesBind(t *testing.T) {
	var examples map[string]string
	text, err := os.ReadFile(filepath.Join(need.Schemas(t), "ap2", "examples", "spec-tokens.json"))
	if err != nil || json.Unmarshal(text, &examples) != nil || len(examples) != 6 {
		t.Fatalf("reading the examples: %v", err)
	}
	chains := map[string]chain{}
	for name, token := range examples {
		if chains[name], err = parseChain(token); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
	}
	p := &purchase{checkouts: chains["checkout_chain"], payments: chains["payment_chain"], now: time.Unix(1777342400, 0), checkout: new(checkout)}
	closed := p.checkouts.closed()
	if hash := digest(p.checkouts.last().hash, closed.CheckoutJWT); hash != closed.CheckoutHash || hash != p.payments.closed().TransactionID {
		t.Errorf("the mandates do not name the checkout's hash, %s", hash)
	}
	signed, err := jose.ParseSignedCompact(closed.CheckoutJWT, []jose.SignatureAlgorithm{jose.ES256})
	if err != nil || json.Unmarshal(signed.UnsafePayloadWithoutVerification(), p.checkout) != nil {
		t.Fatalf("reading the checkout: %v", err)
	}
	p.checkout.Terms.Price = money.Price{Amount: 199 * money.Unit, Currency: "USD"}
	for of, c := range map[kind]chain{checkoutKind: p.checkouts, paymentKind: p.payments} {
		if err := errors.Join(c.verify(of, p.now), p.meets(of, c)); err != nil {
			t.Errorf("%s: %v", of, err)
		}
		if err := c.verify(of, p.now.Add(2*time.Hour)); err == nil || !strings.Contains(err.Error(), "expired") {
			t.Errorf("%s, two hours later: %v", of, err)
		}
	}
	p.checkout.Terms.Price.Amount = 200*money.Unit + 1
	if p.meets(paymentKind, p.payments) == nil {
		t.Error("a fraction of a cent over the limit was allowed")
	}
}

func TestAnAgentCanPassOnAMandateButNotWidenIt(t *testing.T) {
	provider, agent, deputy := minter.NewSigner(), minter.NewSigner(), minter.NewSigner()
	limit := func(cents int) minter.Claims {
		return minter.Claims{"type": amountRange, "currency": "USD", "max": cents}
	}
	for _, c := range []struct {
		person, agent int
		allowed       bool
	}{{10, 10, true}, {10, 5, false}, {5, 10, false}} {
		root := provider.Issue(agent.Open("payment", limit(c.person)))
		passed := agent.Sign("kb+sd-jwt+kb", minter.Claims{"sd_hash": minter.Hash(root)}, deputy.Open("payment", limit(c.agent)))
		mandates, err := parseChain(root + "~" + deputy.Close(passed, "any", "any", minter.Payment("", "shop", 8)))
		if err == nil {
			err = mandates.verify(paymentKind, time.Now())
		}
		if err != nil {
			t.Fatal(err)
		}
		p := &purchase{checkout: &checkout{Terms: terms{Price: money.Price{Amount: 8 * money.Unit / 100, Currency: "USDC"}}}}
		if err := p.meets(paymentKind, mandates); (err == nil) != c.allowed {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestMinorUnitsRoundUp(t *testing.T) {
	for price, want := range map[money.Price]sum{
		{Amount: money.Unit / 1000, Currency: "USDC"}: {1, "USD"},
		{Amount: money.Unit, Currency: "EURC"}:        {100, "EUR"},
		{Amount: 500 * money.Unit, Currency: "JPY"}:   {500, "JPY"},
		{Amount: money.Unit, Currency: "KWD"}:         {1000, "KWD"},
	} {
		if got := minorUnits(price); got != want {
			t.Errorf("%s is %v, want %v", price, got, want)
		}
	}
}

// FuzzChain varies a token's payload and one disclosure, which the payload's HASH stands for.
func FuzzChain(f *testing.F) {
	f.Add(`{"delegate_payload":[{"...":"HASH"}]}`, `["salt",{"vct":"mandate.checkout.1","cnf":{"jwk":null}}]`)
	f.Add(`{"_sd":["HASH"],"_sd_alg":"sha-256"}`, `["salt","delegate_payload",[{"vct":"mandate.payment.open.1","constraints":[{"max":1e400}]}]]`)
	f.Fuzz(func(t *testing.T, payload, disclosure string) {
		disclosure = b64.EncodeToString([]byte(disclosure))
		payload = b64.EncodeToString([]byte(strings.ReplaceAll(payload, "HASH", minter.Hash(disclosure))))
		token := b64.EncodeToString([]byte(`{"alg":"ES256"}`)) + "." + payload + ".AAAA~" + disclosure + "~"
		c, err := parseChain(token + "~" + token)
		if err == nil {
			err = c.verify(paymentKind, time.Now())
		}
		if _, ok := errors.AsType[*refusal](err); !ok {
			t.Errorf("want an unsigned chain refused, got %v", err)
		}
	})
}
