package mpp

import (
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/paymentauth"
)

type proof struct {
	mechanism.Proof
	// mechanism is the index, in the rail's set, of the one that decoded the proof.
	mechanism  int
	credential *paymentauth.Credential
	identity   pipeline.Identity
}

// Decode implements pipeline.Rail.
func (r *Rail) Decode(req *pipeline.Request) (pipeline.Proof, error) {
	for i, m := range r.Set {
		credential, err := r.schemes[i].Decode(req)
		if err != nil {
			return nil, err
		}
		if credential == nil {
			continue
		}
		decoded, err := m.Decode(credential)
		if err != nil {
			return nil, paymentauth.InvalidPayload(err)
		}
		identity := credential.Identity(decoded.ReplayKey())
		identity.Sender = decoded.Sender
		return &proof{Proof: decoded, mechanism: i, credential: credential, identity: identity}, nil
	}
	return nil, nil
}

// Identity implements pipeline.Proof.
func (p *proof) Identity() pipeline.Identity { return p.identity }

// Receipt implements pipeline.Proof.
func (p *proof) Receipt(req *pipeline.Request, tx *journal.Transaction, to *pipeline.Wire) {
	// The chain is the transaction's: on redelivery, it may be another than this proof's.
	p.credential.AddReceipt(req, tx, paymentauth.Receipt{ChainID: evm.ChainID(tx.Payment.Network)}, to)
}
