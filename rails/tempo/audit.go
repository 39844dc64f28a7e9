package tempo

import (
	"context"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

// Unrecorded implements pipeline.Auditor. Only transfers with MPP's memo count, so an ordinary one to pay_to is not listed.
func (m Mechanism) Unrecorded(ctx context.Context, since time.Time, books pipeline.Books, report func(pipeline.Received)) error {
	audit := evm.Audit{Mechanism: Method, Since: since, Books: books, Report: report, Payments: paymentsIn}
	return audit.Run(ctx, m.Networks)
}

func paymentsIn(_ context.Context, network *evm.Network, _ common.Hash, mined *evm.Receipt) ([]evm.Payment, error) {
	var payments []evm.Payment
	for _, made := range transfersIn(mined, network.Token.Address) {
		if made.To == network.PayTo && isPaymentMemo(made.memo) {
			payments = append(payments, evm.Payment{Transfer: made.Transfer, Evidence: made.encode()})
		}
	}
	return payments, nil
}
