package e2e

import (
	"fmt"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/solana"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// solanaPrice is what solanaGoods cost, in the token's smallest units.
const solanaPrice = 80_000

const solanaGoods = `
	price 0.08 USDC
	capability work {
		route POST /work
	}
	capability quick {
		route POST /quick
		flow authorization
		timeout 15s
	}`

// solanaBed starts a gateway that sells solanaGoods on Solana alone.
func solanaBed(t *testing.T) *testbed.Bed {
	t.Helper()
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop("{$RAIL_SOLANA}" + solanaGoods))
	return bed
}

// solanaOrder is a call that differs from those with another name.
func solanaOrder(bed *testbed.Bed, name string) buyer.Request {
	return bed.Post("/work", fmt.Sprintf(`{"order":%q}`, name))
}

// solanaRailFor is the test's rail with another token than USDC.
func solanaRailFor(currency string, mint solana.Key, decimals int) string {
	return fmt.Sprintf(`rail x402 {
		network solana-devnet {
			asset %s %s {
				decimals %d
			}
		}
		pay_to {$SOLANA_MERCHANT}
		facilitator {$FACILITATOR}
		rpc {$SOLANA_RPC}
	}
	`, currency, mint, decimals)
}

// solanaRail is Solana's line in the suite. Its facilitator is the EVM rails' too.
func solanaRail() suiteRail {
	rail := chainRail("solana", "{$RAIL_SOLANA}", nil)
	rail.module = "x402"
	rail.longestRun = "15s"
	rail.pay = func(bed *testbed.Bed, a suiteAnswer) (buyer.Proof, error) { return bed.SolanaWallet.SignX402(a.X402) }
	rail.payBadly = func(bed *testbed.Bed, a suiteAnswer) (buyer.Proof, error) {
		return buyer.NewSolanaWallet(bed.Solana.Ledger).SignX402(a.X402)
	}
	rail.charges = func(bed *testbed.Bed) int { return len(bed.SolanaTransfers()) }
	rail.refuse = func(bed *testbed.Bed) {
		bed.Facilitator.Settle.Once(facilitator.Refuse("invalid_exact_svm_fee_payer_not_managed_by_facilitator"))
	}
	return rail
}

// crashOnSolana funds a crash test's buyer on Solana, and returns its way to pay there.
func crashOnSolana(bed *testbed.Bed, wallet buyer.Wallet) buyer.Method {
	onSolana := wallet.OnSolana(bed.Solana.Ledger)
	bed.Solana.Fund(onSolana.Address, solana.USDC, solana.Allowance)
	return onSolana.X402
}
