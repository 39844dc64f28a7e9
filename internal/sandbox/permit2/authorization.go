package permit2

import (
	"crypto/ecdsa"
	"math/big"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

// Authorization is a Permit2 permission to make one transfer, through one of x402's proxies. Times are Unix seconds.
type Authorization struct {
	From      common.Address `json:"from"`
	Permitted Permitted      `json:"permitted"`
	Spender   common.Address `json:"spender"`
	Nonce     Nonce          `json:"nonce"`
	Deadline  int64          `json:"deadline,string"`
	Witness   Witness        `json:"witness"`
}

// Permitted is the most that may move.
type Permitted struct {
	Token  common.Address `json:"token"`
	Amount int64          `json:"amount,string"`
}

// Witness is what the proxy enforces.
type Witness struct {
	To common.Address `json:"to"`
	// Facilitator is set in the upto scheme alone.
	Facilitator common.Address `json:"facilitator,omitzero"`
	ValidAfter  int64          `json:"validAfter,string"`
}

// Nonce is 256 bits, which x402 writes in decimal.
type Nonce common.Hash

func (n Nonce) big() *big.Int { return common.Hash(n).Big() }

// MarshalText implements encoding.TextMarshaler.
func (n Nonce) MarshalText() ([]byte, error) { return n.big().MarshalText() }

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Nonce) UnmarshalText(text []byte) error {
	value := new(big.Int)
	err := value.UnmarshalText(text)
	*n = Nonce(common.BigToHash(value))
	return err
}

// Invalidation encodes the call to Permit2 by which the nonce's owner makes it unusable.
func (n Nonce) Invalidation() []byte {
	word := new(big.Int).Rsh(n.big(), 8)
	mask := new(big.Int).Lsh(big.NewInt(1), uint(n[len(n)-1]))
	return must(permit2ABI.Pack("invalidateUnorderedNonces", word, mask))
}

// Signed is an authorization with its signature: the payload of an x402 payment.
type Signed struct {
	Signature     hexutil.Bytes `json:"signature"`
	Authorization Authorization `json:"permit2Authorization"`
}

func (a Authorization) isUpto() bool { return a.Witness.Facilitator != (common.Address{}) }

// Sign signs the authorization for the sandbox's chain.
func (a Authorization) Sign(key *ecdsa.PrivateKey) Signed {
	const permittedType = "TokenPermissions(address token,uint256 amount)"
	w := a.Witness
	witnessType := "Witness(address to,uint256 validAfter)"
	witness := token.HashStruct(witnessType, w.To[:], token.Number(w.ValidAfter))
	if a.isUpto() {
		witnessType = "Witness(address to,address facilitator,uint256 validAfter)"
		witness = token.HashStruct(witnessType, w.To[:], w.Facilitator[:], token.Number(w.ValidAfter))
	}
	permitted := token.HashStruct(permittedType, a.Permitted.Token[:], token.Number(a.Permitted.Amount))
	message := token.HashStruct(
		"PermitWitnessTransferFrom(TokenPermissions permitted,address spender,uint256 nonce,uint256 deadline,Witness witness)"+
			permittedType+witnessType,
		permitted, a.Spender[:], a.Nonce[:], token.Number(a.Deadline), witness)
	domain := token.HashStruct("EIP712Domain(string name,uint256 chainId,address verifyingContract)",
		crypto.Keccak256([]byte("Permit2")), token.Number(token.ChainID), Address[:])
	return Signed{Signature: token.SignMessage(key, domain, message), Authorization: a}
}

// These are the proxies' arguments.
type (
	tokenPermissions struct {
		Token  common.Address
		Amount *big.Int
	}
	permitTransferFrom struct {
		Permitted       tokenPermissions
		Nonce, Deadline *big.Int
	}
	// witnessArgument suits both proxies, since a field that a tuple lacks is skipped.
	witnessArgument struct {
		To, Facilitator common.Address
		ValidAfter      *big.Int
	}
	tokenPermit struct {
		Value, Deadline *big.Int
		R, S            [32]byte
		V               uint8
	}
)

// Call encodes the call to the spender that makes the transfer. Only upto's proxy reads the amount.
// The token's permit may be nil.
func (s Signed) Call(amount int64, permit *token.Permit) []byte {
	a := s.Authorization
	function := "settle"
	var args []any
	if permit != nil {
		function = "settleWithPermit"
		args = append(args, permitArgument(permit))
	}
	args = append(args, permitTransferFrom{
		Permitted: tokenPermissions{Token: a.Permitted.Token, Amount: big.NewInt(a.Permitted.Amount)},
		Nonce:     a.Nonce.big(),
		Deadline:  big.NewInt(a.Deadline),
	})
	proxy := exactABI
	if a.Spender == UptoProxy {
		proxy = uptoABI
		args = append(args, big.NewInt(amount))
	}
	witness := witnessArgument{To: a.Witness.To, Facilitator: a.Witness.Facilitator, ValidAfter: big.NewInt(a.Witness.ValidAfter)}
	args = append(args, a.From, witness, []byte(s.Signature))
	return must(proxy.Pack(function, args...))
}

func permitArgument(permit *token.Permit) tokenPermit {
	signature := common.RightPadBytes(permit.Signature, crypto.SignatureLength)
	return tokenPermit{
		Value:    big.NewInt(permit.Amount),
		Deadline: big.NewInt(permit.Deadline),
		R:        [32]byte(signature[:32]),
		S:        [32]byte(signature[32:64]),
		V:        signature[crypto.RecoveryIDOffset],
	}
}

// NonceOf returns the nonce in a Call to the exact scheme's proxy.
func NonceOf(call []byte) common.Hash {
	method := must(exactABI.MethodById(call))
	args := must(method.Inputs.Unpack(call[len(method.ID):]))
	const afterPermit = 3 // the owner, the witness and the signature
	permit := abi.ConvertType(args[len(args)-afterPermit-1], new(permitTransferFrom)).(*permitTransferFrom)
	return common.BigToHash(permit.Nonce)
}
