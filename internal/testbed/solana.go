package testbed

import (
	"fmt"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/solana"
)

// addSolana opens the merchant's token account, and funds a wallet. {$SOLANA} is the network's block in a rail.
func (b *Bed) addSolana() {
	b.SolanaMerchant = solana.NewKeypair()
	b.Solana.Fund(b.SolanaMerchant.Address, solana.USDC, 0)
	b.SolanaWallet = b.NewSolanaWallet()

	network := fmt.Sprintf("network %s {\npay_to %s\nfacilitator %s\nrpc %s\nrpc_rate 1000\n}",
		solana.NetworkV1, b.SolanaMerchant.Address, b.Facilitator.URL, b.Solana.URL)
	b.Setenv("SOLANA_MERCHANT", b.SolanaMerchant.Address.String())
	b.Setenv("SOLANA", network)
	b.Setenv("RAIL_SOLANA", "rail x402 {\n"+network+"\n}")
}

// NewSolanaWallet returns another wallet that holds solana.Allowance of USDC.
func (b *Bed) NewSolanaWallet() buyer.SolanaWallet {
	wallet := buyer.NewSolanaWallet(b.Solana.Ledger)
	b.Solana.Fund(wallet.Address, solana.USDC, solana.Allowance)
	return wallet
}

// SolanaTransfers returns the transfers to the merchant on Solana.
func (b *Bed) SolanaTransfers() []solana.Paid { return b.Solana.TransfersTo(b.SolanaMerchant.Address) }

// ExpireSolana lets enough blocks pass that no transaction signed so far can be made, and a final block shows that.
func (b *Bed) ExpireSolana() { b.Solana.Advance(2 * solana.BlockhashLife) }
