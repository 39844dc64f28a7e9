package eip3009

import (
	"context"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

// Unrecorded implements pipeline.Auditor. Only transfers by authorization count, so an ordinary one to
// pay_to is not listed.
func (b base) Unrecorded(ctx context.Context, since time.Time, books pipeline.Books, report func(pipeline.Received)) error {
	audit := evm.Audit{Mechanism: "eip3009", Since: since, Books: books, Report: report, Payments: authorizedTransfers}
	return audit.Run(ctx, b.Networks)
}

// authorizedTransfers returns the transfers to pay_to that come right after the use of their sender's nonce.
func authorizedTransfers(_ context.Context, network *evm.Network, _ common.Hash, mined *evm.Receipt) ([]evm.Payment, error) {
	var found []evm.Payment
	events := mined.EventsOf(network.Token.Address)
	for i := 1; i < len(events); i++ {
		used, next := events[i-1], events[i]
		if len(used.Topics) != 3 || used.Topics[0] != usedEvent {
			continue
		}
		transfer := evm.Transfer{
			Token: network.Token.Address, From: common.BytesToAddress(used.Topics[1][:]),
			To: network.PayTo, Value: common.BytesToHash(next.Data),
		}
		if transfer.Matches(next) {
			paid := evidence{Transfer: transfer, nonce: used.Topics[2]}
			found = append(found, evm.Payment{Transfer: transfer, Evidence: paid.encode()})
		}
	}
	return found, nil
}
