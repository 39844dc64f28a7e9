package e2e

import (
	"crypto/sha256"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/permit2"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/solana"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/tempo"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

const tempoRailConfig = "rail mpp {\n{$TEMPO}\n}"

// tempoRail is Tempo's line in the suite.
var tempoRail = suiteRail{
	name: "tempo", module: "mpp", config: tempoRailConfig, wallet: true, longestRun: "15s",
	pay: func(bed *testbed.Bed, a suiteAnswer) (buyer.Proof, error) {
		return bed.Wallet.OnTempo().SignMPP(a.MPP[0])
	},
	payBadly: func(_ *testbed.Bed, a suiteAnswer) (buyer.Proof, error) {
		return buyer.NewWallet().OnTempo().SignMPP(a.MPP[0])
	},
	charges:  func(bed *testbed.Bed) int { return len(bed.TempoPayments()) },
	verifier: func(bed *testbed.Bed) *fault.Point { return &bed.Tempo.Simulate },
	settler:  func(bed *testbed.Bed) *fault.Point { return &bed.Tempo.Submit },
	refuse: func(bed *testbed.Bed) {
		bed.Tempo.Submit.Once(tempo.Reject("intrinsic gas too low"))
	},
}

// tempoLasting returns a wallet whose transactions expire so long after they are signed.
func tempoLasting(wallet buyer.TempoWallet, life time.Duration) buyer.TempoWallet {
	return wallet.Altering(func(tx *tempo.Transaction) { tx.ValidBefore = uint64(time.Now().Add(life).Unix()) })
}

// crashOnTempo funds a crash test's buyer on Tempo, and returns its way to pay there.
func crashOnTempo(bed *testbed.Bed, wallet buyer.Wallet) buyer.Method {
	return tempoLasting(bed.NewTempoWallet(wallet.OnTempo().Key), crashProofLife).MPP
}

// crashNonce returns what names a proof's payment on its chain: a Tempo transfer's memo,
// the hash of a Solana transaction's message, or else a nonce.
func crashNonce(proof buyer.Proof) common.Hash {
	if tx, err := solana.Parse(proof.SolanaTransaction()); err == nil {
		return sha256.Sum256(tx.Signed)
	}
	if tx, _, err := tempo.Parse(proof.TempoTransaction()); err == nil {
		return common.BytesToHash(tx.Calls[0].Data)
	}
	if signed := proof.SignedPermit2().Authorization; signed.Spender == permit2.ExactProxy {
		return common.Hash(signed.Nonce)
	}
	return proof.Signed().Authorization.Nonce
}

const tempoPrice = 80_000

const tempoShop = `
	price 0.08 USDC
	rate_limit {
		failed_proofs off
	}
	capability work {
		route POST /work
	}
	capability other {
		route POST /other
	}
	capability work-first {
		route POST /work-first
		flow authorization
		timeout 15s
	}`

// tempoBed starts a gateway that takes only Tempo.
func tempoBed(t *testing.T) *testbed.Bed {
	bed := testbed.New(t)
	bed.Start(testbed.Shop(tempoRailConfig + tempoShop))
	return bed
}
