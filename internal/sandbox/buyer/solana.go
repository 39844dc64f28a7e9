package buyer

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum/crypto"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/solana"
)

// SolanaWallet is an account that pays x402's exact scheme on Solana.
type SolanaWallet struct {
	solana.Keypair
	Chain solana.Reader

	alter func(*SolanaDraft)
}

// SolanaDraft is a payment before it is signed. Its instructions are the
// compute budget, unless it is version 1, then the transfer, the memo and Extra.
type SolanaDraft struct {
	Version   int
	Signers   []solana.Key
	Blockhash solana.Key
	Transfer  solana.Transfer
	Memo      string
	Extra     []solana.Instruction
}

// NewSolanaWallet makes an empty wallet.
func NewSolanaWallet(chain solana.Reader) SolanaWallet {
	return SolanaWallet{Keypair: solana.NewKeypair(), Chain: chain}
}

// OnSolana returns the same buyer's wallet on Solana.
func (w Wallet) OnSolana(chain solana.Reader) SolanaWallet {
	return SolanaWallet{Keypair: solana.KeypairFrom(crypto.FromECDSA(w.Key)), Chain: chain}
}

// Altering returns the same wallet, changing each payment before it is signed.
func (w SolanaWallet) Altering(alter func(*SolanaDraft)) SolanaWallet {
	w.alter = alter
	return w
}

// X402 pays the x402 version 2 challenge in an answer's header.
func (w SolanaWallet) X402(challenge *Response) (Proof, error) {
	required := challenge.Decoded("Payment-Required")
	if required == nil {
		return Proof{}, fmt.Errorf("no x402 version 2 challenge in the answer: %s", challenge)
	}
	return w.SignX402(required)
}

type solanaOffer struct {
	Scheme  string     `json:"scheme"`
	Network string     `json:"network"`
	Amount  uint64     `json:"amount,string"`
	Asset   solana.Key `json:"asset"`
	PayTo   solana.Key `json:"payTo"`
	Extra   struct {
		FeePayer solana.Key `json:"feePayer"`
	} `json:"extra"`
}

// SignX402 pays a version 2 PaymentRequired object, however it arrived. It takes the first exact offer on devnet.
func (w SolanaWallet) SignX402(required JSON) (Proof, error) {
	var accepts []JSON
	if err := json.Unmarshal(required.At("accepts"), &accepts); err != nil {
		return Proof{}, fmt.Errorf("reading the x402 challenge: %w", err)
	}
	for _, accepted := range accepts {
		var offer solanaOffer
		if json.Unmarshal(accepted, &offer) != nil || offer.Scheme != "exact" || offer.Network != solana.Network {
			continue
		}
		tx, err := w.transact(offer)
		if err != nil {
			return Proof{}, err
		}
		payment := toJSON(struct {
			Version    int  `json:"x402Version"`
			Accepted   JSON `json:"accepted"`
			Resource   JSON `json:"resource,omitempty"`
			Extensions JSON `json:"extensions,omitempty"`
		}{2, accepted, required.At("resource"), required.At("extensions")})
		return Proof{Header: "Payment-Signature", JSON: payment.Set("payload.transaction", tx.Bytes())}, nil
	}
	return Proof{}, fmt.Errorf("no exact offer on %s in the x402 challenge: %s", solana.NetworkV1, required)
}

func (w SolanaWallet) transact(offer solanaOffer) (*solana.Transaction, error) {
	mint, err := w.Chain.Mint(offer.Asset)
	if err != nil {
		return nil, err
	}
	recent, err := w.Chain.LatestBlockhash()
	if err != nil {
		return nil, err
	}
	draft := SolanaDraft{
		Signers:   []solana.Key{offer.Extra.FeePayer, w.Address},
		Blockhash: recent,
		Transfer:  mint.Transfer(w.Address, offer.PayTo, offer.Amount),
		Memo:      rand.Text(),
	}
	if w.alter != nil {
		w.alter(&draft)
	}

	message := solana.Message{Version: draft.Version, Signers: draft.Signers, Blockhash: draft.Blockhash}
	if draft.Version != 1 {
		message.Instructions = solana.Budget()
	}
	payment := []solana.Instruction{draft.Transfer.Instruction(), solana.Memo(draft.Memo)}
	message.Instructions = slices.Concat(message.Instructions, payment, draft.Extra)
	return message.Compile().Sign(w.Keypair), nil
}

// SolanaTransaction returns the bytes of the transaction in a proof, or nil if it has none.
func (p Proof) SolanaTransaction() []byte {
	var raw []byte
	_ = json.Unmarshal(p.JSON.At("payload.transaction"), &raw) // other proofs have none
	return raw
}
