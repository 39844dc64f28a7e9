package token

import (
	"crypto/ecdsa"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
)

// Permit is an EIP-2612 allowance, as x402's eip2612GasSponsoring extension writes it.
type Permit struct {
	From      common.Address `json:"from"`
	Asset     common.Address `json:"asset"`
	Spender   common.Address `json:"spender"`
	Amount    int64          `json:"amount,string"`
	Nonce     int64          `json:"nonce,string"`
	Deadline  int64          `json:"deadline,string"`
	Signature hexutil.Bytes  `json:"signature"`
	Version   string         `json:"version"`
}

// Sign returns the permit with its signature.
func (p Permit) Sign(key *ecdsa.PrivateKey, domain Domain) Permit {
	message := HashStruct("Permit(address owner,address spender,uint256 value,uint256 nonce,uint256 deadline)",
		p.From[:], p.Spender[:], Number(p.Amount), Number(p.Nonce), Number(p.Deadline))
	p.Signature = domain.sign(key, message)
	return p
}

// Approval is a signed call of approve, as x402's erc20ApprovalGasSponsoring extension writes it.
type Approval struct {
	From        common.Address `json:"from"`
	Asset       common.Address `json:"asset"`
	Spender     common.Address `json:"spender"`
	Amount      string         `json:"amount"`
	Transaction hexutil.Bytes  `json:"signedTransaction"`
	Version     string         `json:"version"`
}
