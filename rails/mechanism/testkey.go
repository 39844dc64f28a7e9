package mechanism

import (
	"encoding/hex"
	"fmt"
	"os"
	"strings"
)

// TestKeyVariable names the environment variable that holds the key with which "doctor --buy" pays.
const TestKeyVariable = "AGENT_COMMERCE_TEST_KEY"

// TestKeyRemedy says what to do about an error from TestKey.
const TestKeyRemedy = "make a throwaway key with `openssl rand -hex 32`, and put it in " + TestKeyVariable

// TestKey reads that key's 32 bytes, from which each family of chains derives a wallet.
func TestKey() ([]byte, error) {
	text := strings.TrimSpace(os.Getenv(TestKeyVariable))
	if text == "" {
		return nil, fmt.Errorf("there is no wallet to pay from: %s is not set", TestKeyVariable)
	}
	key, err := hex.DecodeString(strings.TrimPrefix(text, "0x"))
	if err != nil || len(key) != 32 { // the error quotes the key
		return nil, fmt.Errorf("%s is not a private key of 64 hexadecimal digits", TestKeyVariable)
	}
	return key, nil
}
