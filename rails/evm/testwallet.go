package evm

import (
	"crypto/ecdsa"
	"fmt"
	"os"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
)

// TestKeyVariable names the environment variable that holds the key with which "doctor --buy" pays.
const TestKeyVariable = "AGENT_COMMERCE_TEST_KEY"

// TestWallet is a throwaway account with test tokens. Only the doctor command opens it, never a server.
type TestWallet struct {
	Address common.Address
	key     *ecdsa.PrivateKey
}

// OpenTestWallet reads the key from the environment.
func OpenTestWallet() (*TestWallet, error) {
	text := strings.TrimSpace(os.Getenv(TestKeyVariable))
	if text == "" {
		return nil, fmt.Errorf("there is no wallet to pay from: %s is not set", TestKeyVariable)
	}
	key, err := crypto.HexToECDSA(strings.TrimPrefix(text, "0x"))
	if err != nil { // its message quotes the key
		return nil, fmt.Errorf("%s is not a private key of 64 hexadecimal digits", TestKeyVariable)
	}
	return &TestWallet{Address: crypto.PubkeyToAddress(key.PublicKey), key: key}, nil
}

// Sign signs an EIP-712 message.
func (w *TestWallet) Sign(domain, message common.Hash) (Signature, error) {
	signature, err := crypto.Sign(signedDigest(domain, message), w.key)
	if err != nil {
		return nil, err
	}
	signature[crypto.RecoveryIDOffset] += recoveryIDBase
	return signature, nil
}
