package permit2

import (
	"math/big"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

// payload is a signed authorization, as x402 writes it.
type payload struct {
	Signature     evm.Signature  `json:"signature"`
	Authorization *authorization `json:"permit2Authorization"`
}

// authorization is what the buyer signs, and who the buyer is.
type authorization struct {
	From      evm.Address `json:"from"`
	Permitted permitted   `json:"permitted"`
	Spender   evm.Address `json:"spender"`
	Nonce     *evm.Number `json:"nonce"`
	Deadline  evm.Number  `json:"deadline"`
	Witness   witness     `json:"witness"`
}

// permitted is the most that may move.
type permitted struct {
	Token  evm.Address `json:"token"`
	Amount evm.Number  `json:"amount"`
}

// witness is what the proxy enforces.
type witness struct {
	To evm.Address `json:"to"`
	// Facilitator belongs to upto alone.
	Facilitator evm.Address `json:"facilitator,omitzero"`
	ValidAfter  evm.Number  `json:"validAfter"`
}

func (a *authorization) payer() common.Address { return common.Address(a.From) }

// hash is the authorization as an EIP-712 message.
func (a *authorization) hash(s *scheme) common.Hash {
	const (
		permittedType = "TokenPermissions(address token,uint256 amount)"
		messageType   = "PermitWitnessTransferFrom(TokenPermissions permitted,address spender," +
			"uint256 nonce,uint256 deadline,Witness witness)"
	)
	witnessFields := []common.Hash{word(a.Witness.To)}
	if s == upto {
		witnessFields = append(witnessFields, word(a.Witness.Facilitator))
	}
	witnessFields = append(witnessFields, common.Hash(a.Witness.ValidAfter))

	return evm.HashStruct(messageType+permittedType+s.witnessType,
		evm.HashStruct(permittedType, word(a.Permitted.Token), common.Hash(a.Permitted.Amount)),
		word(a.Spender),
		common.Hash(*a.Nonce),
		common.Hash(a.Deadline),
		evm.HashStruct(s.witnessType, witnessFields...))
}

// domainOn returns the separator of Permit2's EIP-712 domain, which has no version.
func domainOn(network *evm.Network) common.Hash {
	chainID := common.BigToHash(new(big.Int).SetUint64(network.ChainID))
	return evm.HashStruct("EIP712Domain(string name,uint256 chainId,address verifyingContract)",
		evm.Keccak("Permit2"), chainID, evm.Word(permit2Address))
}

func word(address evm.Address) common.Hash { return evm.Word(common.Address(address)) }
