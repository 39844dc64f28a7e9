package permit2

import (
	"context"
	"fmt"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

// Check implements pipeline.Checker.
func (m exactMechanism) Check(ctx context.Context) []pipeline.Check {
	// The other networks' facilitators and nodes are checked with EIP-3009.
	alone := m.offered.Where(func(network *evm.Network) bool { return !network.ByEIP3009 })
	checks := alone.CheckNetworks(ctx, exact.name, checkPermits)
	for _, network := range m.offered.Networks {
		support, err := network.Facilitator.Supported(ctx)
		if err == nil { // the network's own check reports a failure
			checks = append(checks, m.Named(network, m.checkOn(ctx, network, support))...)
		}
	}
	return checks
}

// Check implements pipeline.Checker. A facilitator without upto is only a warning, since credit may sell the same calls.
func (m *uptoMechanism) Check(ctx context.Context) []pipeline.Check {
	if !m.inUse.Load() {
		return nil
	}
	var checks []pipeline.Check
	for _, network := range m.Networks {
		support, err := network.Facilitator.Supported(ctx)
		if err != nil { // the network's own check reports that
			continue
		}
		own := []pipeline.Check{checkSettler(network, support)}
		if own[0].Result == pipeline.Pass {
			own = append(own, m.checkOn(ctx, network, support)...)
		}
		checks = append(checks, m.Named(network, own)...)
	}
	return checks
}

func checkSettler(network *evm.Network, support *facilitator.Support) pipeline.Check {
	host := network.Facilitator.Host()
	settler, supported := uptoSettler(support, network)
	if !supported {
		return pipeline.Check{
			Name: "upto", Result: pipeline.Warn,
			Detail: fmt.Sprintf("%s does not list upto with a facilitatorAddress on %s, so no wallet can pay by usage there", host, network.ID),
			Remedy: "use a facilitator that does, or sell metered calls through prepaid credit",
		}
	}
	detail := fmt.Sprintf("%s settles it from %s", host, common.Address(settler))
	if minimum := minimumOn(network); minimum > 0 {
		detail += fmt.Sprintf(", and usage is rounded up to %s", money.Price{Amount: minimum, Currency: network.Token.Currency})
	}
	return pipeline.Check{Name: "upto", Result: pipeline.Pass, Detail: detail}
}

// checkOn checks what both schemes need on a network.
func (b base) checkOn(ctx context.Context, network *evm.Network, support *facilitator.Support) []pipeline.Check {
	checks := []pipeline.Check{b.checkSponsoring(network, support)}
	if network.Node != nil {
		checks = append(checks, pipeline.Checked(b.scheme.name+" contracts", "Permit2 and x402's proxy are on the chain",
			b.checkContracts(ctx, network), "use a chain on which both are deployed, and a working node of it"))
	}
	return checks
}

func (b base) checkSponsoring(network *evm.Network, support *facilitator.Support) pipeline.Check {
	// A client signs a permit if the token has a domain, and an approval otherwise.
	needed := permitExtension
	if network.Token.Name == "" {
		needed = approvalExtension
	}
	name := b.scheme.name + " gas sponsoring"
	host := network.Facilitator.Host()
	if support.HasExtension(needed) {
		return pipeline.Check{Name: name, Result: pipeline.Pass, Detail: host + " lists " + needed}
	}
	return pipeline.Check{
		Name: name, Result: pipeline.Warn,
		Detail: fmt.Sprintf("%s does not list %s, so a new wallet may have to approve Permit2 itself", host, needed),
		Remedy: "use a facilitator that does",
	}
}

func (b base) checkContracts(ctx context.Context, network *evm.Network) error {
	domain, err := network.Node.Read(ctx, permit2Address, evm.Latest, "DOMAIN_SEPARATOR()")
	if err != nil {
		return err
	}
	if domain != domainOn(network) {
		return fmt.Errorf("the contract at %s is not Permit2", permit2Address)
	}
	used, err := network.Node.Read(ctx, b.scheme.proxy, evm.Latest, "PERMIT2()")
	if err == nil && used != evm.Word(permit2Address) {
		return fmt.Errorf("the proxy at %s does not use Permit2", b.scheme.proxy)
	}
	return err
}

// checkPermits checks a token that is taken by Permit2 alone. Its eip712 setting promises buyers EIP-2612.
func checkPermits(ctx context.Context, network *evm.Network, head evm.Block) pipeline.Check {
	const name = "token EIP-712 domain"
	token := network.Token
	if token.Name == "" {
		return pipeline.Check{Name: name, Result: pipeline.Pass, Detail: "none is set, so buyers are asked for no permit"}
	}
	domain := fmt.Sprintf("%q, version %s", token.Name, token.Version)
	_, err := network.Node.Read(ctx, token.Address, head.Number.String(), "nonces(address)", evm.Word(network.PayTo))
	if err == nil {
		err = network.CheckDomain(ctx, head)
	}
	return pipeline.Checked(name, domain, err,
		"set eip712 to what the token's name() and version() return, or remove it if the token has no EIP-2612 permit")
}
