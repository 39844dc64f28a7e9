package e2e

import (
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

func TestInteropMppxPaysWithWallet(t *testing.T) {
	t.Parallel()
	interopBuyWithWallet(t, nodeCommand(t, "clients/mppx.mjs"))
}

func TestInteropMppxPaysByCard(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	order := interopShop(bed, interopRails, interopPrices)
	var err error
	if order.CardToken, err = bed.Card.Grant(50, "usd", time.Now().Add(time.Hour)); err != nil {
		t.Fatal(err)
	}
	var answer interopAnswer
	runClient(t, "mppx", order, &answer)
	answer.expectServed(t, bed, order)
	if charge := bed.Stripe.Charges()[0]; charge.Amount != 50 || charge.ID != answer.Reference {
		t.Errorf("the client was told of %s, but the card was charged %+v", answer.Reference, charge)
	}
}
