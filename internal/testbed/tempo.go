package testbed

import (
	"fmt"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/tempo"
)

// addTempo gives Wallet money on Tempo too, and sets {$TEMPO}.
func (b *Bed) addTempo() {
	b.Tempo.SetBalance(b.Wallet.Address, tempo.Allowance)
	b.Setenv("TEMPO", fmt.Sprintf("network %s {\npay_to %s\nrpc %s\nrpc_rate 1000\n}", tempo.Network, b.Merchant.Address, b.Tempo.URL))
}

// NewTempoWallet returns a wallet with the key, whose account holds tempo.Allowance.
func (b *Bed) NewTempoWallet(key tempo.Key) buyer.TempoWallet {
	b.Tempo.SetBalance(key.Account(), tempo.Allowance)
	return buyer.TempoWallet{Key: key}
}

// TempoPayments returns those to the merchant.
func (b *Bed) TempoPayments() []tempo.Payment { return b.Tempo.PaymentsTo(b.Merchant.Address) }
