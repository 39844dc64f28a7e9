package facilitator

import (
	"bytes"
	"math/big"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/chain"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/permit2"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

// The extensions by which a wallet without gas lets Permit2 spend.
const (
	permitExtension   = "eip2612GasSponsoring"
	approvalExtension = "erc20ApprovalGasSponsoring"
)

// sponsoring holds those extensions, as a payment has them. A buyer who does not need one echoes it without a signature.
type sponsoring struct {
	Permit struct {
		Info token.Permit `json:"info"`
	} `json:"eip2612GasSponsoring"`
	Approval struct {
		Info token.Approval `json:"info"`
	} `json:"erc20ApprovalGasSponsoring"`
}

func (s sponsoring) permit() *token.Permit {
	if len(s.Permit.Info.Signature) == 0 {
		return nil
	}
	return &s.Permit.Info
}

// approval returns nil beside a permit, which is preferred.
func (s sponsoring) approval() []byte {
	if s.permit() != nil || len(s.Approval.Info.Transaction) == 0 {
		return nil
	}
	return s.Approval.Info.Transaction
}

// WithoutUpto makes the facilitator one that neither lists nor settles the upto scheme.
func (f *Facilitator) WithoutUpto() { f.noUpto.Store(true) }

// permit2 returns the payment's Permit2 payload, and whether that is what it has.
func (p payment) permit2() (permit2.Signed, bool) {
	signed := p.Payload.Signed
	if signed.Permit2 == nil {
		return permit2.Signed{}, false
	}
	return permit2.Signed{Signature: signed.Signature, Authorization: *signed.Permit2}, true
}

// permit2Objection is objection for a Permit2 payment of an amount. Like the official TypeScript facilitator,
// it tries an upto payment at its ceiling, whatever is being settled.
func (f *Facilitator) permit2Objection(p payment, signed permit2.Signed, amount int64) string {
	a := signed.Authorization
	upto := p.Terms.Scheme == "upto"
	proxy := permit2.ExactProxy
	if upto {
		proxy = permit2.UptoProxy
	}
	switch {
	case p.Version != 2 || p.Payload.Version != 2:
		return "invalid_x402_version"
	case p.Terms.Scheme != p.Payload.Accepted.Scheme, !upto && p.Terms.Scheme != "exact", upto && f.noUpto.Load():
		return "invalid_scheme"
	case p.Terms.Network != token.Network, p.Payload.Accepted.Network != token.Network:
		return "invalid_network"
	case a.Spender != proxy:
		return "invalid_permit2_spender"
	case a.Witness.To != p.Terms.PayTo:
		return "invalid_permit2_recipient_mismatch"
	case upto && a.Witness.Facilitator != f.chain.Relayer():
		return "upto_facilitator_mismatch"
	case a.Deadline < time.Now().Add(minLifetime).Unix():
		return "permit2_deadline_expired"
	case a.Witness.ValidAfter > time.Now().Unix(), a.Witness.ValidAfter < 0:
		return "permit2_not_yet_valid"
	case a.Permitted.Amount != amount, amount < 0:
		return "permit2_amount_mismatch"
	case a.Permitted.Token != p.Terms.Asset:
		return "permit2_token_mismatch"
	}

	approval := p.Payload.Extensions.approval()
	if approval != nil && !approvesPermit2(approval, a) {
		return "invalid_erc20_approval_extension_format"
	}
	_, err := f.chain.SimulateAt(proxy, signed.Call(amount, p.Payload.Extensions.permit()))
	if err == nil {
		return ""
	}
	if strings.Contains(err.Error(), "InvalidSignature") {
		return "invalid_permit2_signature"
	}
	if !f.holdsAtLeast(amount, a.Permitted.Token, token.Call("balanceOf(address)", a.From)) {
		return "permit2_insufficient_balance"
	}
	if approval != nil && strings.Contains(err.Error(), "TRANSFER_FROM_FAILED") {
		return "" // the approval will mend that
	}
	// The official facilitators blame the allowance for a used nonce too, if the first payment has lowered it.
	if !f.holdsAtLeast(amount, a.Permitted.Token, token.Call("allowance(address,address)", a.From, permit2.Address)) {
		return "permit2_allowance_required"
	}
	return "permit2_simulation_failed"
}

// holdsAtLeast reports whether a call to a token returns the amount, or more.
func (f *Facilitator) holdsAtLeast(amount int64, contract common.Address, call []byte) bool {
	answer, err := f.chain.SimulateAt(contract, call)
	return err == nil && new(big.Int).SetBytes(answer).Cmp(big.NewInt(amount)) >= 0
}

// approvesPermit2 reports whether a signed transaction is the payer's approval of Permit2 on the token.
func approvesPermit2(signed []byte, a permit2.Authorization) bool {
	tx := new(types.Transaction)
	if err := tx.UnmarshalBinary(signed); err != nil || tx.To() == nil {
		return false
	}
	sender, err := types.Sender(chain.Signer, tx)
	call := token.Call("approve(address,uint256)", permit2.Address, new(big.Int))
	withoutAmount := call[:len(call)-common.HashLength]
	return err == nil && sender == a.From && *tx.To() == a.Permitted.Token && bytes.HasPrefix(tx.Data(), withoutAmount)
}

// broadcastPermit2 is broadcast for a Permit2 payment. It returns neither a transaction nor a reason for an amount of zero.
func (f *Facilitator) broadcastPermit2(p payment, signed permit2.Signed) (*chain.Tx, string) {
	a := signed.Authorization
	amount := p.amount()
	ceiling := amount
	if p.Terms.Scheme == "upto" {
		ceiling = a.Permitted.Amount
	}
	if reason := f.permit2Objection(p, signed, ceiling); reason != "" {
		return nil, reason
	}
	if amount > ceiling {
		return nil, "invalid_upto_evm_payload_settlement_exceeds_amount"
	}
	if amount <= 0 {
		return nil, ""
	}
	if approval := p.Payload.Extensions.approval(); approval != nil {
		if err := f.chain.Sponsor(a.From, approval); err != nil {
			return nil, "erc20_approval_broadcast_failed"
		}
	}
	tx, err := f.chain.RelayTo(a.Spender, signed.Call(amount, p.Payload.Extensions.permit()))
	if err != nil {
		return nil, "invalid_exact_evm_failed_to_execute_transfer"
	}
	return tx, ""
}
