package tempo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/paymentauth"
)

// longestLifetime is how long a transaction may last: twice what Tempo allows one with an expiring
// nonce. An unknown payment cannot be called unpaid before it expires, so expiry must come.
const longestLifetime = 10 * time.Minute

// payment is a buyer's transaction. It implements mechanism.Proof.
type payment struct {
	tx       *transaction
	transfer transfer
	// answersChallenge says that the memo was made for the challenge that came with it.
	answersChallenge bool
	// network is the rail's network for the transaction's chain and token, or nil.
	network *evm.Network
}

// Decode implements mechanism.MPP.
func (m Mechanism) Decode(credential *paymentauth.Credential) (mechanism.Proof, error) {
	var payload struct {
		Type string `json:"type"`
		// Signature is the protocol's name for the whole signed transaction.
		Signature evm.Signature `json:"signature"`
	}
	if err := credential.DecodePayload(&payload); err != nil {
		return nil, err
	}
	if payload.Type != "transaction" {
		return nil, errors.New(`the only tempo credential type accepted is "transaction"; pay in pull mode`)
	}
	p, err := newPayment(payload.Signature, m.Networks)
	if err != nil {
		return nil, err
	}
	p.answersChallenge = answers(p.transfer.memo, credential.Challenge.Realm, credential.Challenge.ID)
	return p, nil
}

func newPayment(raw []byte, accepted []*evm.Network) (*payment, error) {
	tx, err := decodeTransaction(raw)
	if err != nil {
		return nil, err
	}
	p := &payment{tx: tx}
	p.transfer, err = tx.transfer()
	if err != nil {
		return nil, err
	}
	for _, network := range accepted {
		if network.ChainID == tx.ChainID && network.Token.Address == p.transfer.Token {
			p.network = network
		}
	}
	return p, nil
}

// ReplayKey implements mechanism.Proof. It names the transfer by its payer and memo, as the evidence
// does. Two transactions that differ in a fee or a signature are thus one payment, and one event
// on the chain can never settle two records.
func (p *payment) ReplayKey() []byte {
	t := &p.transfer
	return journal.Key("tempo", evm.NetworkID(p.tx.ChainID), string(t.Token[:]), string(t.From[:]), string(t.memo[:]))
}

// Sender implements mechanism.Proof. A transaction that has expired, or was made for another seller
// or challenge, is never authentic: anybody could have copied it from the chain.
func (p *payment) Sender(context.Context) (sender string, authentic bool) {
	parties := p.parties()
	ours := p.network != nil && p.transfer.To == p.network.PayTo && p.answersChallenge
	return parties.Sender(), ours && p.tx.ValidBefore > uint64(time.Now().Unix())
}

// parties returns a record that names the payer and the signer.
func (p *payment) parties() journal.Payment {
	record := journal.Payment{Payer: p.tx.account.Hex()}
	if p.tx.byAccessKey() {
		record.Signer = p.tx.accessKey.Hex()
	}
	return record
}

// verify checks the transaction against the charge, and asks the node whether it can pay.
func (p *payment) verify(ctx context.Context, c charge) (journal.Payment, error) {
	if err := p.checkTransfer(c); err != nil {
		return journal.Payment{}, err
	}
	if err := p.checkTimes(c, time.Now()); err != nil {
		return journal.Payment{}, err
	}
	if err := p.checkOnChain(ctx, c); err != nil {
		return journal.Payment{}, err
	}
	record := p.parties()
	record.Price = c.Price
	record.Network = c.Network.ID
	record.Authorization = p.tx.raw
	record.PayableUntil = time.Unix(int64(p.tx.ValidBefore), 0)
	record.Evidence = p.transfer.encode()
	return record, nil
}

func (p *payment) checkTransfer(c charge) error {
	amount := p.transfer.Value.Big()
	switch {
	case p.network != c.Network:
		return errors.New("the transaction is in another token, or on another network, than the offer")
	case p.transfer.To != c.Network.PayTo:
		return fmt.Errorf("the transfer's recipient is not %s", c.Network.PayTo)
	case amount.Cmp(c.Units) != 0:
		return fmt.Errorf("the transfer's amount is %s units; the price is exactly %s", amount, c.Units)
	case !p.answersChallenge:
		return errors.New("the transfer's memo is not derived from this challenge")
	}
	return nil
}

func (p *payment) checkTimes(c charge, now time.Time) error {
	after := func(d time.Duration) uint64 { return uint64(now.Add(d).Unix()) }
	expiry := p.tx.ValidBefore
	switch {
	case expiry == 0:
		return errors.New("the transaction never expires; give it a validBefore")
	case expiry > after(longestLifetime):
		return fmt.Errorf("the transaction lasts too long; let it expire within %s", longestLifetime)
	case expiry <= after(0):
		return errors.New("the transaction has expired")
	case expiry < after(c.needed):
		return fmt.Errorf("the transaction expires in %d seconds, and the sale may take %s", expiry-after(0), c.needed)
	case p.tx.ValidAfter > after(0):
		return errors.New("the transaction is not valid yet")
	}
	return nil
}
