package permit2

import (
	"context"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

// Unrecorded implements pipeline.Auditor, for both schemes at once. Only calls to a proxy count, so an
// ordinary transfer to pay_to is not listed.
func (b base) Unrecorded(ctx context.Context, since time.Time, books pipeline.Books, report func(pipeline.Received)) error {
	audit := evm.Audit{Mechanism: "permit2", Since: since, Books: books, Report: report, Payments: b.paymentsIn}
	return audit.Run(ctx, b.Networks)
}

// paymentsIn returns the payment that a transaction made through a proxy, if it did.
func (b base) paymentsIn(ctx context.Context, network *evm.Network, hash common.Hash, mined *evm.Receipt) ([]evm.Payment, error) {
	call, err := b.calls.read(ctx, network.Node, hash)
	if err != nil || call.scheme == nil {
		return nil, err
	}
	e := newEvidence(call.scheme, network, call.owner, call.nonce)
	for _, event := range mined.EventsOf(e.token) {
		transfer := evm.Transfer{Token: e.token, From: e.from, To: e.to, Value: common.BytesToHash(event.Data)}
		if transfer.Matches(event) {
			return []evm.Payment{{Transfer: transfer, Evidence: e.encode()}}, nil
		}
	}
	return nil, nil
}
