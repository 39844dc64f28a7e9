package solana

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/wire"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

const (
	// longestLife is well over the time that 150 blocks take, even when the chain is slow.
	longestLife = 2 * time.Minute
	// senderCheckTimeout is how long a request that has failed to pay may wait for the node.
	senderCheckTimeout = 5 * time.Second
)

// payload is the buyer's part of an x402 payment. JSON carries the bytes as base64.
type payload struct {
	Transaction []byte `json:"transaction"`
}

// payment is a decoded payload. It implements mechanism.X402Proof.
type payment struct {
	payload
	tx *transaction
	// network is the one that the buyer chose, or nil if the rail does not take it.
	network   *network
	networkID string
	// echoed is the option that the buyer chose, or nil in version 1, which names only a network.
	echoed *facilitator.Requirements

	// body is set by verify, for Settle.
	body []byte
}

// Decode implements mechanism.X402.
func (m *exact) Decode(sent *mechanism.X402Payment) (mechanism.X402Proof, error) {
	p := new(payment)
	chosen := m.chosenBy(sent)
	if chosen.Scheme != scheme || !strings.HasPrefix(chosen.Network, idPrefix) {
		return nil, nil
	}
	if sent.Version != 1 {
		p.echoed = &sent.Accepted
	}
	p.networkID = chosen.Network
	for _, n := range m.networks {
		if n.id == chosen.Network && n.token.mint.String() == chosen.Asset {
			p.network = n
		}
	}

	if err := wire.Unmarshal("the payment's payload", sent.Payload, &p.payload); err != nil {
		return nil, err
	}
	if len(p.Transaction) == 0 {
		return nil, errors.New("the payload needs a transaction, in base64")
	}
	tx, err := decodeTransaction(p.Transaction)
	if err != nil {
		return nil, err
	}
	p.tx = tx
	return p, nil
}

// chosenBy returns the option that a payment names, in version 2's terms.
func (m *exact) chosenBy(sent *mechanism.X402Payment) facilitator.Requirements {
	if sent.Version != 1 {
		return sent.Accepted
	}
	for _, n := range m.networks {
		if n.nameV1 != "" && n.nameV1 == sent.NetworkV1 {
			return facilitator.Requirements{Scheme: sent.SchemeV1, Network: n.id, Asset: n.token.mint.String()}
		}
	}
	return facilitator.Requirements{}
}

// Network implements mechanism.X402Proof.
func (p *payment) Network() string { return p.networkID }

// ReplayKey implements mechanism.Proof. A validator too knows a repeat by its message, whatever its signatures.
func (p *payment) ReplayKey() []byte {
	hash := sha256.Sum256(p.tx.message)
	return journal.Key("solana", p.networkID, string(hash[:]))
}

// Sender implements mechanism.Proof. A transaction that has expired, or pays another recipient, is never
// authentic: anybody could have copied it from the chain, and no claim would show that. Only a node can tell
// whether it has expired.
func (p *payment) Sender(ctx context.Context) (payer string, authentic bool) {
	paid, err := readTransfer(p.tx)
	if err != nil {
		return "", false
	}
	payer = paid.payer.String()
	n := p.network
	if n == nil || n.node == nil || !n.receives(paid) || !p.tx.isSignedByPayer() {
		return payer, false
	}
	if !n.node.senderChecks.Allow() {
		return payer, false
	}
	ctx, cancel := context.WithTimeout(ctx, senderCheckTimeout)
	defer cancel()
	live, err := n.node.isLive(ctx, p.tx.blockhash, options{Commitment: processed})
	return payer, err == nil && live
}

// receives reports whether a transfer moves the network's token to the merchant.
func (n *network) receives(paid transfer) bool {
	receiver, ok := n.receivers[paid.program]
	return ok && paid.mint == n.token.mint && paid.destination == receiver
}

// chose reports whether the payment is for the charge. The rest of what it echoes is not signed, and changes nothing.
func (p *payment) chose(c *charge) bool {
	if p.network != c.network {
		return false
	}
	return p.echoed == nil || p.echoed.Amount == c.requirements.Amount && p.echoed.PayTo == c.requirements.PayTo
}

// verify checks the transaction against the charge, and leaves its funds and its expiry to the facilitator.
func (p *payment) verify(ctx context.Context, c *charge, details facilitator.Details) (journal.Payment, error) {
	paid, err := readTransfer(p.tx)
	if err != nil {
		return journal.Payment{}, err
	}
	if err := p.checkTerms(paid, c); err != nil {
		return journal.Payment{}, err
	}
	if node := c.network.node; node != nil && c.flow != pipeline.Upfront {
		if err := node.checkTimeLeft(ctx, p.tx.blockhash, c.work); err != nil {
			return journal.Payment{}, err
		}
	}

	// A facilitator with several keys names any of them, so the buyer's challenge may have named
	// another than ours does now. The facilitator refuses one that is not its own.
	requirements := c.requirements
	requirements.Extra = c.encodeExtra(extra{FeePayer: p.tx.keys[feePayerIndex].String()})
	body, repeat, err := facilitator.Bodies(requirements, p.payload, details)
	if err != nil {
		return journal.Payment{}, err
	}
	if err := c.network.facilitator.Verify(ctx, body); err != nil {
		return journal.Payment{}, c.network.explain(err)
	}
	p.body = body

	return journal.Payment{
		Payer:         paid.payer.String(),
		Price:         c.price,
		Network:       p.networkID,
		Authorization: repeat,
		PayableUntil:  time.Now().Add(longestLife),
		Evidence:      newEvidence(p.tx, paid).encode(),
	}, nil
}

func (p *payment) checkTerms(paid transfer, c *charge) error {
	n := c.network
	switch {
	case paid.mint != n.token.mint:
		return fmt.Errorf("the transaction's token is not %s", c.requirements.Asset)
	case !n.receives(paid):
		return fmt.Errorf("the transaction's recipient is not the associated token account of %s", c.requirements.PayTo)
	case paid.source == paid.destination:
		return errors.New("the transaction pays from the recipient's own account")
	case paid.units != c.units:
		return fmt.Errorf("the transaction's amount is %d units; the price is exactly %d", paid.units, c.units)
	case paid.decimals != n.token.decimals:
		return fmt.Errorf("the transaction gives the token %d decimals, and the price is for %d", paid.decimals, n.token.decimals)
	case p.tx.signatures[feePayerIndex] != signature{}:
		return errors.New("the fee payer's signature must be left empty, for the facilitator")
	case !p.tx.isSignedByPayer():
		return errors.New("the transaction's signature is not its payer's")
	}
	return nil
}

// explain adds what a facilitator's rejection leaves unsaid, and acts on one that our own offer may have caused.
func (n *network) explain(err error) error {
	var rejection *facilitator.Rejection
	switch {
	case !errors.As(err, &rejection):
		return err
	case strings.HasSuffix(rejection.Reason, "simulation_failed"):
		return fmt.Errorf("%w (too few tokens, an expired blockhash, or a transaction that has been made already)", err)
	case strings.Contains(rejection.Reason, "fee_payer_not_managed"):
		n.facilitator.Refresh()
	}
	return err
}

// Settle implements mechanism.Proof.
func (p *payment) Settle(ctx context.Context, _ *journal.Transaction) pipeline.Settlement {
	return p.network.facilitator.Settle(ctx, p.networkID, p.body)
}

// Resend implements pipeline.Resender. The chain runs a message once, so a repeat is safe.
// For the same reason, the facilitator's refusal may mean that the first attempt has paid.
func (m *exact) Resend(ctx context.Context, tx *journal.Transaction, _ string) pipeline.Settlement {
	n := m.networkOf(&tx.Payment)
	if n == nil || len(tx.Payment.Authorization) == 0 {
		return pipeline.Settlement{}
	}
	repeat := n.facilitator.Settle(ctx, n.id, tx.Payment.Authorization)
	if repeat.Verdict != pipeline.Settled {
		return pipeline.Settlement{}
	}
	return repeat
}
