package e2e

import (
	"crypto/elliptic"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/rlp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/tempo"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// tempoRewriting pays, and then changes the transaction's bytes.
func tempoRewriting(wallet buyer.TempoWallet, rewrite func(raw []byte) []byte) buyer.Method {
	return func(challenge *buyer.Response) (buyer.Proof, error) {
		proof, err := wallet.MPP(challenge)
		return proof.Set("payload.signature", hexutil.Bytes(rewrite(proof.TempoTransaction()))), err
	}
}

// tempoNegate replaces the s of a signature, so far from the transaction's end, by its other valid value.
func tempoNegate(raw []byte, fromEnd int, order *big.Int) {
	s := raw[len(raw)-fromEnd:][:32]
	new(big.Int).Sub(order, new(big.Int).SetBytes(s)).FillBytes(s)
}

func TestTempoRefusesBadTransactions(t *testing.T) {
	t.Parallel()
	bed := tempoBed(t)
	wallet := bed.Wallet.OnTempo()
	p256 := bed.NewTempoWallet(tempo.NewP256())
	other := buyer.NewWallet().Address
	signing := func(alter func(*tempo.Transaction)) buyer.Method { return wallet.Altering(alter).MPP }
	paying := func(to common.Address, amount int64) buyer.Method {
		return signing(func(tx *tempo.Transaction) {
			tx.Calls[0] = tempo.TransferWithMemo(to, amount, common.BytesToHash(tx.Calls[0].Data))
		})
	}
	accessKey := func(prepare func(tempo.AccessKey)) buyer.Method {
		key := tempo.AccessKey{Owner: bed.Wallet.Address, Key: tempo.NewP256()}
		prepare(key)
		return buyer.TempoWallet{Key: key}.MPP
	}
	inAMinute := uint64(time.Now().Add(time.Minute).Unix())

	for _, c := range []struct {
		name string
		pay  buyer.Method
		want string
	}{
		{"another recipient", paying(other, tempoPrice), "recipient is not"},
		{"less", paying(bed.Merchant.Address, tempoPrice-1), "the price is exactly 80000"},
		{"more", paying(bed.Merchant.Address, tempoPrice+1), "the price is exactly 80000"},
		{"another token", signing(func(tx *tempo.Transaction) { tx.Calls[0].To[19] = 1 }), "another token"},
		{"another chain", signing(func(tx *tempo.Transaction) { tx.ChainID = 4217 }), "another network"},
		{"another challenge", signing(func(tx *tempo.Transaction) { tx.Calls[0].Data[99]++ }), "memo is not derived"},
		{"another realm", signing(func(tx *tempo.Transaction) { tx.Calls[0].Data[75]++ }), "memo is not derived"},

		{"no call", signing(func(tx *tempo.Transaction) { tx.Calls = nil }), "makes 0 calls"},
		{"an extra call", signing(func(tx *tempo.Transaction) {
			tx.Calls = append(tx.Calls, tempo.TransferWithMemo(other, 1, common.Hash{}))
		}), "makes 2 calls"},
		{"another function", signing(func(tx *tempo.Transaction) { tx.Calls[0].Data[0]++ }), "not a plain transferWithMemo"},
		{"extra call data", signing(func(tx *tempo.Transaction) {
			tx.Calls[0].Data = append(tx.Calls[0].Data, 0)
		}), "not a plain transferWithMemo"},
		{"dirty padding", signing(func(tx *tempo.Transaction) { tx.Calls[0].Data[4] = 1 }), "not a plain transferWithMemo"},
		{"native value", signing(func(tx *tempo.Transaction) { tx.Calls[0].Value = 1 }), "not a plain transferWithMemo"},
		{"a delegation", signing(func(tx *tempo.Transaction) {
			tx.AuthorizationList = []rlp.RawValue{rlp.EmptyList}
		}), "authorization list"},
		{"a fee payer", signing(func(tx *tempo.Transaction) { tx.FeePayer = []byte{0} }), "the buyer must pay its fee"},
		{"too large", signing(func(tx *tempo.Transaction) { tx.FeeToken = make([]byte, 4096) }), "over 4096 bytes"},

		{"no expiry", signing(func(tx *tempo.Transaction) { tx.ValidBefore = 0 }), "never expires"},
		{"the last expiry", signing(func(tx *tempo.Transaction) { tx.ValidBefore = 1<<64 - 1 }), "lasts too long"},
		{"a day", tempoLasting(wallet, 24*time.Hour).MPP, "lasts too long"},
		{"expired", tempoLasting(wallet, -time.Second).MPP, "has expired"},
		{"about to expire", tempoLasting(wallet, 3*time.Second).MPP, "expire"},
		{"not valid yet", signing(func(tx *tempo.Transaction) { tx.ValidAfter = inAMinute + 3600 }), "not valid yet"},

		{"v as 0 or 1", tempoRewriting(wallet, func(raw []byte) []byte {
			raw[len(raw)-1] -= 27
			return raw
		}), "not in canonical form"},
		{"a high s", tempoRewriting(wallet, func(raw []byte) []byte {
			tempoNegate(raw, 33, crypto.S256().Params().N)
			raw[len(raw)-1] ^= 27 ^ 28
			return raw
		}), "not in canonical form"},
		{"a high s on P-256", tempoRewriting(p256, func(raw []byte) []byte {
			tempoNegate(raw, 97, elliptic.P256().Params().N)
			return raw
		}), "not in canonical form"},
		{"a padded length", tempoRewriting(wallet, func(raw []byte) []byte {
			return slices.Concat([]byte{raw[0], raw[1] + 1, 0}, raw[2:])
		}), "canonical RLP"},
		{"trailing bytes", tempoRewriting(wallet, func(raw []byte) []byte { return append(raw, 0) }), "canonical RLP"},
		{"Ethereum's type", tempoRewriting(wallet, func(raw []byte) []byte {
			return append([]byte{2}, raw[1:]...)
		}), "not of Tempo's own type"},
		{"a forged P-256 signature", tempoRewriting(p256, func(raw []byte) []byte {
			raw[len(raw)-100]++
			return raw
		}), "signature is not valid"},
		{"a passkey", tempoRewriting(p256, func(raw []byte) []byte {
			raw[len(raw)-130] = 2
			return raw
		}), "kind that is not accepted"},
		{"push mode", func(challenge *buyer.Response) (buyer.Proof, error) {
			proof, err := wallet.MPP(challenge)
			return proof.Set("payload", buyer.JSON(`{"type":"hash","hash":"0x00"}`)), err
		}, "pay in pull mode"},

		{"no funds", buyer.NewWallet().OnTempo().MPP, "insufficient funds"},
		{"too little gas", signing(func(tx *tempo.Transaction) { tx.Gas = 1000 }), "gas limit"},
		{"no gas", signing(func(tx *tempo.Transaction) { tx.Gas = 0 }), "gas limit"},
		{"a stranger's access key", accessKey(func(tempo.AccessKey) {}), "has not authorized"},
		{"a revoked access key", accessKey(bed.Tempo.Revoke), "has revoked"},
		{"an expired access key", accessKey(func(key tempo.AccessKey) {
			bed.Tempo.Authorize(key, time.Now().Add(-time.Minute))
		}), "has expired"},
	} {
		res := bed.Buy(bed.Post("/work", `{}`), c.pay)
		if res.Code() != "payment_invalid" || !strings.Contains(res.Body.Get("detail"), c.want) {
			t.Errorf("%s: want %q, got %s", c.name, c.want, res)
		}
	}

	// Where the backend works first, what a node would refuse only later is refused now.
	inline := tempo.AccessKey{Owner: bed.Wallet.Address, Key: tempo.NewP256()}
	for want, pay := range map[string]buyer.Method{
		"expire":             tempoLasting(wallet, 15*time.Second).MPP,
		"an expiring nonce":  signing(func(tx *tempo.Transaction) { tx.NonceKey = big.NewInt(7) }),
		"under the base fee": signing(func(tx *tempo.Transaction) { tx.MaxFee = 1 }),
		"on the chain already": buyer.TempoWallet{Key: inline}.Altering(func(tx *tempo.Transaction) {
			tx.KeyAuthorization = inline.AuthorizedBy(wallet.Key)
		}).MPP,
	} {
		res := bed.Buy(bed.Post("/work-first", `{}`), pay)
		if res.Code() != "payment_invalid" || !strings.Contains(res.Body.Get("detail"), want) {
			t.Errorf("want %q, got %s", want, res)
		}
	}

	bed.ExpectTotals(0, 0)
	if sent, records := bed.Tempo.Submit.Count(), operatorList(t, bed.Caddy); sent != 0 || records != nil {
		t.Errorf("%d transactions were sent, and the journal has %q", sent, records)
	}
}

func TestTempoMistakesFailValidation(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	for terms, want := range map[string]string{
		"price 0.08 USDC\nflow authorization": "write `flow upfront`, or a `timeout` of at most 15s",
		"price 0.0000001 USDC":                "finer than",
	} {
		out := bed.Validate(testbed.Shop(tempoRailConfig + "\ncapability work {\nroute POST /work\n" + terms + "\n}"))
		operatorExpect(t, out, 1, want)
	}
}
