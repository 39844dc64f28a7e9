package buyer

import (
	"crypto/ecdsa"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/permit2"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

// Wallet is an account that signs EIP-3009 and Permit2 authorizations.
type Wallet struct {
	Key     *ecdsa.PrivateKey
	Address common.Address

	alter        func(*token.Authorization)
	alterPermit2 func(*permit2.Authorization)
	node         *ethclient.Client
}

// NewWallet makes an empty wallet.
func NewWallet() Wallet {
	key, err := crypto.GenerateKey()
	if err != nil {
		panic(err)
	}
	return Wallet{Key: key, Address: crypto.PubkeyToAddress(key.PublicKey)}
}

// PrivateKey returns the key as other clients take it: 0x and 64 hex digits.
func (w Wallet) PrivateKey() string { return common.BytesToHash(crypto.FromECDSA(w.Key)).Hex() }

// Altering returns the same wallet, changing each authorization before it is signed.
func (w Wallet) Altering(alter func(*token.Authorization)) Wallet {
	w.alter = alter
	return w
}

func (w Wallet) sign(a token.Authorization, domain token.Domain) token.Signed {
	a.From = w.Address
	if w.alter != nil {
		w.alter(&a)
	}
	return a.Sign(w.Key, domain)
}
