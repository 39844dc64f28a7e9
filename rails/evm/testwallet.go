package evm

import (
	"crypto/ecdsa"
	"fmt"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// TestKeyVariable names the environment variable that holds the key with which "doctor --buy" pays.
const TestKeyVariable = mechanism.TestKeyVariable

// TestKeyRemedy is what to do when the test wallet cannot be opened.
const TestKeyRemedy = "make a throwaway key with `openssl rand -hex 32`, and put it in " + TestKeyVariable

// TestWallet is a throwaway account with test tokens. Only the doctor command opens it, never a server.
type TestWallet struct {
	Address common.Address
	key     *ecdsa.PrivateKey
}

// OpenTestWallet reads the key from the environment.
func OpenTestWallet() (*TestWallet, error) {
	raw, err := mechanism.TestKey()
	if err != nil {
		return nil, err
	}
	key, err := crypto.ToECDSA(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", TestKeyVariable, err)
	}
	return &TestWallet{Address: crypto.PubkeyToAddress(key.PublicKey), key: key}, nil
}

// Sign signs an EIP-712 message.
func (w *TestWallet) Sign(domain, message common.Hash) (Signature, error) {
	return w.SignHash(common.Hash(signedDigest(domain, message)))
}

// SignHash signs a digest as it is.
func (w *TestWallet) SignHash(digest common.Hash) ([]byte, error) {
	signature, err := crypto.Sign(digest[:], w.key)
	if err != nil {
		return nil, err
	}
	signature[crypto.RecoveryIDOffset] += recoveryIDBase
	return signature, nil
}
