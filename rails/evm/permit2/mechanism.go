// Package permit2 holds the two x402 mechanisms in which the buyer signs a Permit2 transfer of any
// ERC-20 token, and a facilitator submits it through one of x402's proxy contracts. In the "exact"
// scheme the whole amount moves. In "upto" the amount is a ceiling, and the call's usage moves.
package permit2

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// permit2Address is the same on every chain, as the proxies' addresses are.
var permit2Address = common.HexToAddress("0x000000000022D473030F116dDEE9F6B43aC78BA3")

// scheme is what the two mechanisms differ in.
type scheme struct {
	name string
	// proxy is the only spender that is accepted. Another need not pay whom the witness names.
	proxy       common.Address
	witnessType string
	// settleArguments are the types of the arguments of the proxy's settle function.
	settleArguments string
	// evidenceTag is the first byte of the evidence. Each EVM mechanism has its own.
	evidenceTag byte
}

var (
	exact = &scheme{
		name:            "exact",
		proxy:           common.HexToAddress("0x402085c248EeA27D92E8b30b2C58ed07f9E20001"),
		witnessType:     "Witness(address to,uint256 validAfter)",
		settleArguments: "((address,uint256),uint256,uint256),address,(address,uint256),bytes",
		evidenceTag:     0x20,
	}
	upto = &scheme{
		name:            "upto",
		proxy:           common.HexToAddress("0x4020A4f3b7b90ccA423B9fabCc0CE57C6C240002"),
		witnessType:     "Witness(address to,address facilitator,uint256 validAfter)",
		settleArguments: "((address,uint256),uint256,uint256),uint256,address,(address,address,uint256),bytes",
		evidenceTag:     0x21,
	}
)

// base is the part that both mechanisms share.
type base struct {
	// Acceptor has all the rail's networks, since an earlier payment may be on one that is no longer offered.
	*evm.Acceptor
	offered *evm.Acceptor
	scheme  *scheme
	calls   *callCache
}

// Exact returns the mechanism for x402's "exact" scheme. It is offered on the networks that ask for it.
func Exact(acceptor *evm.Acceptor) mechanism.X402 {
	offered := acceptor.Where(func(network *evm.Network) bool { return network.ByPermit2 })
	return exactMechanism{base{Acceptor: acceptor, offered: offered, scheme: exact, calls: new(callCache)}}
}

type exactMechanism struct{ base }

// Offer implements mechanism.X402.
func (m exactMechanism) Offer(terms pipeline.Terms) (mechanism.X402Offer, error) {
	return m.offer(terms)
}

// Upto returns the mechanism for x402's "upto" scheme. It is offered for metered capabilities,
// on the networks whose facilitators support it.
func Upto(acceptor *evm.Acceptor) mechanism.X402 {
	return &uptoMechanism{base: base{Acceptor: acceptor, offered: acceptor, scheme: upto, calls: new(callCache)}}
}

type uptoMechanism struct {
	base
	// inUse says that the site has something to sell by upto, so that doctor should check it.
	inUse atomic.Bool
}

// Offer implements mechanism.X402. Usage is not known until the backend has run, so the upfront flow rules upto out.
func (m *uptoMechanism) Offer(terms pipeline.Terms) (mechanism.X402Offer, error) {
	if !terms.Capability.Metered || terms.Flow == pipeline.Upfront {
		return mechanism.NoX402Offer, nil
	}
	m.inUse.Store(true)
	return m.offer(terms)
}

// RoundHold implements mechanism.Partial.
func (m *uptoMechanism) RoundHold(price money.Price) money.Price {
	for _, network := range m.Networks {
		if network.Token.Currency == price.Currency {
			price.Amount = max(price.Amount, minimumOn(network)).RoundUp(network.Token.Unit())
		}
	}
	return price
}

// minimumOn returns the least that a network's facilitator settles, or zero if it is not known to have a limit.
func minimumOn(network *evm.Network) money.Amount {
	return network.Facilitator.Minimum(network.Token.Currency).RoundUp(network.Token.Unit())
}

// Took implements mechanism.Mechanism.
func (b base) Took(payment *journal.Payment) bool {
	if !strings.HasPrefix(payment.Network, evm.IDPrefix) {
		return false
	}
	return len(payment.Evidence) > 0 && payment.Evidence[0] == b.scheme.evidenceTag
}

// networkOf returns a recorded payment's evidence and its network, which may have left the configuration since.
func (b base) networkOf(payment *journal.Payment) (*evm.Network, evidence, error) {
	e, err := decodeEvidence(payment.Evidence)
	if err != nil {
		return nil, e, err
	}
	for _, network := range b.Networks {
		if network.ID == payment.Network && network.Token.Address == e.token {
			return network, e, nil
		}
	}
	return nil, e, fmt.Errorf("%w: the rail no longer takes %s on %s", pipeline.ErrNoEvidence, e.token, payment.Network)
}

// Funds implements pipeline.FundsChecker. Permit2 can take no more than the payer allows it to.
func (b base) Funds(ctx context.Context, payment *journal.Payment) (money.Amount, error) {
	balance, err := b.Acceptor.Funds(ctx, payment)
	if err != nil {
		return 0, err
	}
	network, e, err := b.networkOf(payment)
	if err != nil {
		return 0, err
	}
	allowance, err := network.Allowance(ctx, e.from, permit2Address)
	return min(balance, allowance), err
}

var _ mechanism.Partial = (*uptoMechanism)(nil)
