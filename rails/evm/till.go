package evm

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/go-json-experiment/json"
	"github.com/holiman/uint256"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

// Till takes payments on a rail's networks and answers for them afterwards. A rail that embeds
// one is a pipeline.Investigator, RefundChecker, Linker and Checker.
type Till struct {
	Networks []*Network

	rail          string
	live          bool
	settleTimeout time.Duration
}

// Network is one token on one chain, ready for use.
type Network struct {
	// Name is for people; ID is the CAIP-2 id.
	Name, ID string
	ChainID  uint64
	// V1 says that Name stands for this chain and token in x402 version 1.
	V1    bool
	Token Token
	PayTo common.Address

	facilitator   *facilitator.Client
	node          *node // nil without an rpc
	confirmations uint64
	explorer      string
}

// Token is an EIP-3009 contract. Name and Version are its EIP-712 domain's.
type Token struct {
	Currency      string
	Address       common.Address
	Decimals      int
	Name, Version string
}

// Info returns the parts of a rail's description that follow from its settings.
func (t *Till) Info() pipeline.RailInfo {
	info := pipeline.RailInfo{Name: t.rail, Mode: journal.Test, SettleTimeout: t.settleTimeout}
	if t.live {
		info.Mode = journal.Live
	}
	return info
}

// CanCharge implements part of pipeline.Rail.
func (t *Till) CanCharge(price money.Price) error {
	var currencies []string
	for _, network := range t.Networks {
		currencies = append(currencies, network.Token.Currency)
		if network.Token.Currency != price.Currency {
			continue
		}
		if _, err := price.Amount.Units(network.Token.Decimals); err != nil {
			return err
		}
	}
	if !slices.Contains(currencies, price.Currency) {
		slices.Sort(currencies)
		return fmt.Errorf("it takes %s, not %s: add a price in that currency", strings.Join(slices.Compact(currencies), " or "), price.Currency)
	}
	return nil
}

// Charge is one price on one network.
type Charge struct {
	Network      *Network
	Requirements facilitator.Requirements

	price        money.Price
	units        *uint256.Int
	terms        pipeline.Terms
	requirements []byte // as JSON
}

// Charges lists the ways to pay on the given terms, the preferred first. extra is completed with
// each token's domain.
func (t *Till) Charges(terms pipeline.Terms, extra facilitator.Extra) ([]*Charge, error) {
	var charges []*Charge
	for _, price := range terms.Prices {
		for _, network := range t.Networks {
			token := network.Token
			if token.Currency != price.Currency {
				continue
			}
			units, err := price.Amount.Units(token.Decimals)
			if err != nil {
				return nil, err
			}
			extra.Name, extra.Version = token.Name, token.Version
			charge := &Charge{Network: network, price: price, units: uint256.MustFromBig(units), terms: terms}
			charge.Requirements = facilitator.Requirements{
				Scheme: "exact", Network: network.ID, Amount: units.String(),
				Asset: token.Address.Hex(), PayTo: network.PayTo.Hex(),
				MaxTimeoutSeconds: int64(terms.Lifetime / time.Second), Extra: extra,
			}
			if charge.requirements, err = json.Marshal(charge.Requirements); err != nil {
				return nil, err
			}
			charges = append(charges, charge)
		}
	}
	return charges, nil
}

// network finds a CAIP-2 id among the till's networks, or returns nil.
func (t *Till) network(id string) *Network {
	for _, network := range t.Networks {
		if network.ID == id {
			return network
		}
	}
	return nil
}

// Link implements pipeline.Linker.
func (t *Till) Link(tx *journal.Transaction) string {
	network := t.network(tx.Payment.Network)
	hash, ok := parseHash(tx.Payment.Reference)
	if !ok || network == nil || network.explorer == "" {
		return ""
	}
	return network.explorer + "/tx/" + hash.Hex()
}

func parseHash(text string) (hash common.Hash, ok bool) {
	err := hash.UnmarshalText([]byte(text))
	return hash, err == nil
}

// Interface guards.
var (
	_ pipeline.Investigator  = (*Till)(nil)
	_ pipeline.RefundChecker = (*Till)(nil)
	_ pipeline.FundsChecker  = (*Till)(nil)
	_ pipeline.Linker        = (*Till)(nil)
	_ pipeline.Checker       = (*Till)(nil)
)
