package evm

import (
	"math/big"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
)

var (
	domainType   = topic("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)")
	transferType = topic("TransferWithAuthorization(address from,address to,uint256 value," +
		"uint256 validAfter,uint256 validBefore,bytes32 nonce)")
)

// Sender is as pipeline.Identity.Sender. A smart wallet's payment is never authentic, since only
// the chain can check its signature. Nor is one that has expired or is made out to another
// recipient, since anybody could have copied that from the chain.
func (t *Till) Sender(p *Payment) (payer string, authentic bool) {
	from := common.Address(p.Authorization.From)
	if p.Authorization.ValidBefore.seconds() <= time.Now().Unix() {
		return from.Hex(), false
	}
	for _, network := range t.Networks {
		if network.ID != p.Network || network.Token.Address != common.Address(p.Asset) {
			continue
		}
		if common.Address(p.Authorization.To) == network.PayTo {
			return from.Hex(), network.signedBy(from, p.Authorization.hash(), p.Signature)
		}
	}
	return from.Hex(), false
}

// hash is the authorization's EIP-712 struct hash.
func (a *Authorization) hash() common.Hash {
	return hashWords(transferType, word(common.Address(a.From)), word(common.Address(a.To)),
		a.Value.value.Bytes32(), a.ValidAfter.value.Bytes32(), a.ValidBefore.value.Bytes32(), common.Hash(*a.Nonce))
}

// domainSeparator is the hash of the EIP-712 domain in which the token's holders sign.
func (n *Network) domainSeparator() common.Hash {
	chainID := common.BigToHash(new(big.Int).SetUint64(n.ChainID))
	return hashWords(domainType, topic(n.Token.Name), topic(n.Token.Version), chainID, word(n.Token.Address))
}

// signedBy reports whether the account's own key signed the message in the token's domain.
func (n *Network) signedBy(account common.Address, message common.Hash, signature Signature) bool {
	if len(signature) != crypto.SignatureLength {
		return false
	}
	// Wallets write the recovery id as 27 or 28, and the library takes 0 or 1.
	const recoveryIDBase = 27
	signature = slices.Clone(signature)
	if signature[crypto.RecoveryIDOffset] >= recoveryIDBase {
		signature[crypto.RecoveryIDOffset] -= recoveryIDBase
	}
	digest := crypto.Keccak256([]byte("\x19\x01"), n.domainSeparator().Bytes(), message.Bytes())
	key, err := crypto.SigToPub(digest, signature)
	return err == nil && crypto.PubkeyToAddress(*key) == account
}

func hashWords(words ...common.Hash) common.Hash {
	var encoded []byte
	for _, w := range words {
		encoded = append(encoded, w[:]...)
	}
	return crypto.Keccak256Hash(encoded)
}
