package facilitator

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/loopback"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/solana"
)

// Solana is the facilitator's exact scheme on the sandbox's Solana ledger.
// It follows the official Go facilitator, in its checks and in its reasons.
type Solana struct {
	Ledger *solana.Ledger

	// feePayers are its keys. /supported names each in turn.
	feePayers atomic.Pointer[[]solana.Keypair]
	named     atomic.Uint64
	// sent has a submission for each message.
	sent       sync.Map
	beforeSend atomic.Pointer[func()]
}

func newSolana() *Solana {
	s := &Solana{Ledger: solana.NewLedger()}
	s.ReplaceFeePayers(1)
	return s
}

// ReplaceFeePayers gives the facilitator so many new keys, in place of those that it had.
func (s *Solana) ReplaceFeePayers(count int) {
	keys := make([]solana.Keypair, count)
	for i := range keys {
		keys[i] = solana.NewKeypair()
	}
	s.feePayers.Store(&keys)
}

// BeforeNextSend has something happen once, between a settlement's simulation and its block.
func (s *Solana) BeforeNextSend(happen func()) { s.beforeSend.Store(&happen) }

// extra is the "extra" of its kind in /supported.
func (s *Solana) extra() json.RawMessage {
	keys := *s.feePayers.Load()
	feePayer := keys[s.named.Add(1)%uint64(len(keys))]
	return json.RawMessage(`{"feePayer":"` + feePayer.Address.String() + `","transactionVersions":[0,1]}`)
}

func (s *Solana) signers() (addresses []string) {
	for _, key := range *s.feePayers.Load() {
		addresses = append(addresses, key.Address.String())
	}
	return addresses
}

// solanaPayment is the body of /verify and /settle, in version 2.
type solanaPayment struct {
	Payload struct {
		Accepted kind `json:"accepted"`
		Signed   struct {
			Transaction []byte `json:"transaction"`
		} `json:"payload"`
	} `json:"paymentPayload"`
	Terms struct {
		kind
		Amount  uint64     `json:"amount,string"`
		Asset   solana.Key `json:"asset"`
		PayTo   solana.Key `json:"payTo"`
		Timeout int64      `json:"maxTimeoutSeconds"`
		Extra   struct {
			FeePayer *solana.Key `json:"feePayer"`
		} `json:"extra"`
	} `json:"paymentRequirements"`
}

// peekSolana reports whether a request is about a payment on Solana, and leaves its body for the endpoint.
func peekSolana(r *http.Request) (solanaPayment, bool) {
	var p solanaPayment
	body, _ := r.GetBody() // set by fault.Point, and never fails
	err := json.NewDecoder(body).Decode(&p)
	return p, err == nil && p.Terms.Network == solana.Network
}

// outline restates the terms for the providers, which look only at the amount and at what is missing.
func (p solanaPayment) outline() (o payment) {
	o.Terms.kind = p.Terms.kind
	o.Terms.Amount = strconv.FormatUint(p.Terms.Amount, 10)
	o.Terms.Asset = common.BytesToAddress(p.Terms.Asset[:])
	o.Terms.PayTo = common.BytesToAddress(p.Terms.PayTo[:])
	o.Terms.Timeout = p.Terms.Timeout
	return o
}

// or answers /verify and /settle for a payment on Solana, and passes any other on.
func (s *Solana) or(other http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		p, ok := peekSolana(r)
		switch {
		case !ok:
			other(w, r)
		case isSettle(r):
			loopback.WriteJSON(w, http.StatusOK, s.settle(p, r.Context().Value(impatient{}) != nil))
		default:
			_, reason := s.check(p)
			loopback.WriteJSON(w, http.StatusOK, verdict{Valid: reason == "", Reason: reason})
		}
	}
}

const solanaReason = "invalid_exact_solana_"

// submission is a transaction that has been sent.
type submission struct {
	id string
	// pending says that it was answered with settlement_pending, so the same request may ask again.
	pending bool
}

func (s *Solana) settle(p solanaPayment, impatient bool) settlement {
	answer := settlement{Network: p.Terms.Network}
	tx, reason := s.check(p)
	if tx != nil {
		if earlier, ok := s.sent.Load(string(tx.Signed)); ok {
			if sent := earlier.(submission); sent.pending {
				return settlement{Success: true, Transaction: sent.id, Network: p.Terms.Network}
			}
			reason = "duplicate_settlement"
		}
	}
	if reason != "" {
		answer.Reason = reason
		return answer
	}

	for _, key := range *s.feePayers.Load() {
		tx.Sign(key)
	}
	if happen := s.beforeSend.Swap(nil); happen != nil {
		(*happen)()
	}
	if err := s.Ledger.Send(tx); err != nil {
		answer.Reason = solanaReason + "transaction_failed"
		return answer
	}
	s.sent.Store(string(tx.Signed), submission{id: tx.ID(), pending: impatient})
	answer.Transaction = tx.ID()
	answer.Success = !impatient
	if impatient {
		answer.Reason = "settlement_pending"
	}
	return answer
}

// check returns the payment's transaction if it can be read, and the reason why it cannot be settled now, if any.
func (s *Solana) check(p solanaPayment) (*solana.Transaction, string) {
	tx, err := solana.Parse(p.Payload.Signed.Transaction)
	if err != nil {
		return nil, solanaReason + "payload_transaction_could_not_be_decoded"
	}
	if reason := s.objection(p, tx); reason != "" {
		return tx, solanaReason + reason
	}
	return tx, ""
}

func (s *Solana) objection(p solanaPayment, tx *solana.Transaction) string {
	feePayer := p.Terms.Extra.FeePayer
	switch {
	case p.Terms.Scheme != "exact" || p.Payload.Accepted.Scheme != "exact":
		return "unsupported_scheme"
	case p.Payload.Accepted.Network != p.Terms.Network:
		return "network_mismatch"
	case feePayer == nil:
		return "payload_missing_fee_payer"
	case !slices.Contains(s.signers(), feePayer.String()):
		return "fee_payer_not_managed_by_facilitator"
	case tx.Signers[0] != *feePayer:
		return "fee_payer_mismatch"
	case len(tx.Signers) > 2:
		return "payload_excessive_signers"
	case !tx.IsSignedFrom(1):
		return "payload_signature_invalid"
	}

	transfer, reason := readLayout(tx)
	switch {
	case reason != "":
		return reason
	case transfer.Owner == *feePayer:
		return "payload_transaction_fee_payer_transferring_funds"
	case transfer.Mint.Address != p.Terms.Asset:
		return "payload_mint_mismatch"
	case transfer.Destination != transfer.Mint.AccountOf(p.Terms.PayTo):
		return "payload_recipient_mismatch"
	case transfer.Amount != p.Terms.Amount:
		return "payload_amount_mismatch"
	}

	err := s.Ledger.Simulate(tx)
	if _, opened := s.Ledger.Balance(p.Terms.PayTo, transfer.Mint); errors.Is(err, solana.ErrAccountData) && !opened {
		return "recipient_ata_missing"
	}
	if err != nil {
		return "transaction_simulation_failed"
	}
	return ""
}

// readLayout wants the compute limit and price, unless the version is 1, then
// the transfer, then only memos. Lighthouse's assertions may be anywhere.
func readLayout(tx *solana.Transaction) (solana.Transfer, string) {
	calls := slices.DeleteFunc(slices.Clone(tx.Instructions), func(call solana.Instruction) bool {
		return call.Program == solana.Lighthouse
	})
	if tx.Version != 1 {
		for _, budget := range solana.Budget() {
			if len(calls) == 0 || calls[0].Program != budget.Program ||
				len(calls[0].Data) != len(budget.Data) || calls[0].Data[0] != budget.Data[0] {
				return solana.Transfer{}, "payload_transaction_instructions_order"
			}
			calls = calls[1:]
		}
	}
	if len(calls) == 0 {
		return solana.Transfer{}, "payload_no_transfer_instruction"
	}
	transfer, ok := calls[0].AsTransfer()
	isOther := func(call solana.Instruction) bool { return call.Program != solana.MemoProgram }
	if !ok || slices.ContainsFunc(calls[1:], isOther) {
		return transfer, "payload_unknown_instruction"
	}
	return transfer, ""
}
