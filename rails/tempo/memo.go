package tempo

import (
	"bytes"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

// A memo puts the challenge, and so the input, under the buyer's signature. Its 32 bytes are:
//
//	 0–4   memoPrefix
//	 5–14  the start of the realm's hash
//	15–24  a tag of the client's choice
//	25–31  the start of the challenge id's hash
const (
	realmOffset     = 5
	clientOffset    = 15
	challengeOffset = 25
)

// memoPrefix is the start of the hash of "mpp", and version 1.
var memoPrefix = append(selector("mpp"), 1)

// newMemo returns the memo that answers a challenge, with no client's tag.
func newMemo(realm, challengeID string) common.Hash {
	var memo common.Hash
	copy(memo[:], memoPrefix)
	copy(memo[realmOffset:clientOffset], evm.Keccak(realm).Bytes())
	copy(memo[challengeOffset:], evm.Keccak(challengeID).Bytes())
	return memo
}

// answers reports whether a memo was made for a challenge.
func answers(memo common.Hash, realm, challengeID string) bool {
	clear(memo[clientOffset:challengeOffset])
	return memo == newMemo(realm, challengeID)
}

// isPaymentMemo reports whether a memo was made for any challenge.
func isPaymentMemo(memo common.Hash) bool { return bytes.HasPrefix(memo[:], memoPrefix) }
