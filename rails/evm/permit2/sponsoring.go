package permit2

import (
	"errors"
	"fmt"
	"maps"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/wire"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

// A token's holder must allow Permit2 to spend, which takes a transaction. With either of these
// extensions the buyer only signs, and the facilitator pays for the gas.
const (
	permitExtension   = "eip2612GasSponsoring"
	approvalExtension = "erc20ApprovalGasSponsoring"
	extensionVersion  = "1"
)

// maxApproval bounds the signed transaction that the journal keeps. A call of approve is under 200 bytes.
const maxApproval = 1024

// declaration invites the buyer to fill in an extension. Its specification fixes the schema.
var declaration = jsontext.Value(`{"info":{"version":"` + extensionVersion + `"},"schema":{"type":"object"}}`)

var (
	approvalOnly   = map[string]jsontext.Value{approvalExtension: declaration}
	bothExtensions = map[string]jsontext.Value{approvalExtension: declaration, permitExtension: declaration}
)

// sponsoringFor returns the extensions to declare. Only a token with an EIP-712 domain takes permits.
func sponsoringFor(token evm.Token) map[string]jsontext.Value {
	if token.Name == "" {
		return approvalOnly
	}
	return bothExtensions
}

// sponsoring is an allowance that comes with a payment.
type sponsoring interface {
	extension() string
	// name tells it from the payer's other allowances of the token. Those with one name cannot both be used.
	name() string
	// check returns nil if it lets Permit2 make the authorized transfer.
	check(*authorization) error
}

// filled is an extension as a buyer sends it.
type filled[Info any] struct {
	Info Info `json:"info"`
}

// grant is what both kinds of allowance say.
type grant struct {
	From    evm.Address `json:"from"`
	Asset   evm.Address `json:"asset"`
	Spender evm.Address `json:"spender"`
	Amount  evm.Number  `json:"amount"`
	Version string      `json:"version"`
}

func (g grant) checkParties(extension string, a *authorization) error {
	if g.From != a.From || g.Asset != a.Permitted.Token || common.Address(g.Spender) != permit2Address {
		return fmt.Errorf("%s must let Permit2 spend the payer's own tokens of the offer's asset", extension)
	}
	if g.Version != extensionVersion {
		return fmt.Errorf("%s must be version %s", extension, extensionVersion)
	}
	return nil
}

// permit is an EIP-2612 permit for this payment's amount, which is used in the settling transaction.
type permit struct {
	grant
	Nonce     evm.Number    `json:"nonce"`
	Deadline  evm.Number    `json:"deadline"`
	Signature evm.Signature `json:"signature"`
}

func (*permit) extension() string { return permitExtension }

func (p *permit) name() string { return "permit " + p.Nonce.Big().String() }

func (p *permit) check(a *authorization) error {
	switch {
	case p.Amount != a.Permitted.Amount:
		return errors.New(permitExtension + " must be for the authorization's amount")
	case p.Deadline.Seconds() < a.Deadline.Seconds():
		return errors.New(permitExtension + " must last as long as the authorization")
	case len(p.Signature) != crypto.SignatureLength:
		return fmt.Errorf("%s must have a signature of %d bytes", permitExtension, crypto.SignatureLength)
	}
	return p.checkParties(permitExtension, a)
}

// hash is the permit as an EIP-712 message.
func (p *permit) hash() common.Hash {
	return evm.HashStruct("Permit(address owner,address spender,uint256 value,uint256 nonce,uint256 deadline)",
		word(p.From), word(p.Spender), common.Hash(p.Amount), common.Hash(p.Nonce), common.Hash(p.Deadline))
}

// approval is a signed transaction that calls the token's approve. The facilitator checks it, and sends it first.
type approval struct {
	grant
	Transaction hexutil.Bytes `json:"signedTransaction"`
}

func (*approval) extension() string { return approvalExtension }

// name is the same for all, since a wallet that has an approval on its way signs that transaction again.
func (*approval) name() string { return "approval" }

func (p *approval) check(a *authorization) error {
	if len(p.Transaction) > maxApproval {
		return fmt.Errorf("%s has a transaction of over %d bytes", approvalExtension, maxApproval)
	}
	return p.checkParties(approvalExtension, a)
}

// decodeSponsoring returns the allowance among a payment's extensions, or nil. A buyer who needs none echoes
// the declarations as they were. Of two, the permit is taken, as facilitators take it.
func decodeSponsoring(extensions map[string]jsontext.Value) (sponsoring, error) {
	signedPermit, err := decodeExtension[permit](extensions, permitExtension)
	if err != nil {
		return nil, err
	}
	if len(signedPermit.Signature) > 0 {
		return signedPermit, nil
	}
	signedApproval, err := decodeExtension[approval](extensions, approvalExtension)
	if err != nil {
		return nil, err
	}
	if len(signedApproval.Transaction) > 0 {
		return signedApproval, nil
	}
	return nil, nil
}

func decodeExtension[Info any](extensions map[string]jsontext.Value, name string) (*Info, error) {
	var extension filled[Info]
	if extensions[name] == nil {
		return &extension.Info, nil
	}
	err := wire.Unmarshal("the payment's "+name, extensions[name], &extension)
	return &extension.Info, err
}

// withSponsoring returns a copy of the extensions in which the only allowance is the one that was checked, if any.
func withSponsoring(extensions map[string]jsontext.Value, checked sponsoring) map[string]jsontext.Value {
	all := map[string]jsontext.Value{}
	maps.Copy(all, extensions)
	delete(all, permitExtension)
	delete(all, approvalExtension)
	if checked != nil {
		all[checked.extension()], _ = json.Marshal(filled[sponsoring]{checked}) // it has been read as JSON
	}
	return all
}
