package mechanism

import (
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

// Settings returns the Caddyfile grammar that fills in a configuration:
//
//	network <name...> {
//		asset <currency> <address> {
//			decimals <n>
//			eip712   <name> <version>
//		}
//		transfer eip3009|permit2...
//		testnet
//		explorer <url>
//		# and any of pay_to, facilitator, rpc, rpc_rate, confirmations
//	}
//	pay_to <address>
//	facilitator <url> {
//		bearer <token>
//		cdp    <key id> <key secret>
//		payai  <key id> <key secret>
//		minimum <amount> <currency>
//	}
//	rpc            <url>
//	rpc_rate       <requests a second>
//	confirmations  <blocks>
//	settle_timeout <duration>
//	live
func (f Families[M]) Settings(c *Config) settings.Block {
	block := c.Access.settings()
	block["network"] = settings.Repeated(func(d *caddyfile.Dispenser) error { return f.parseNetwork(d, c) })
	block["settle_timeout"] = settings.Duration(&c.SettleTimeout)
	block["live"] = settings.Flag(&c.Live)
	return block
}

func (a *Access) settings() settings.Block {
	return settings.Block{
		"pay_to":        settings.Strings(&a.PayTo),
		"rpc":           settings.Strings(&a.RPC),
		"rpc_rate":      settings.Int(&a.RPCRate, 1),
		"confirmations": settings.Int(&a.Confirmations, 1),
		"facilitator": settings.Once(func(d *caddyfile.Dispenser) error {
			f := new(facilitator.Config)
			a.Facilitator = f
			if err := settings.Args(d, &f.URL); err != nil {
				return err
			}
			return settings.Block{
				"bearer":  settings.Strings(&f.Bearer),
				"cdp":     settings.Strings(&f.CDPKeyID, &f.CDPKeySecret),
				"payai":   settings.Strings(&f.PayAIKeyID, &f.PayAIKeySecret),
				"minimum": settings.Once(func(d *caddyfile.Dispenser) error { return parseMinimum(d, f) }),
			}.Parse(d)
		}),
	}
}

func parseMinimum(d *caddyfile.Dispenser, f *facilitator.Config) error {
	var amount, currency string
	if err := settings.Args(d, &amount, &currency); err != nil {
		return err
	}
	minimum, err := money.ParsePrice(amount, currency)
	if err != nil {
		return d.Errf("minimum: %v", err)
	}
	f.Minimum = &minimum
	return nil
}

func (f Families[M]) parseNetwork(d *caddyfile.Dispenser, c *Config) error {
	names := d.RemainingArgs()
	if len(names) == 0 {
		return d.Err("network needs a name, such as base-sepolia")
	}
	for _, name := range names {
		if _, _, err := f.find(name); err != nil {
			return d.Errf("network %s: %v", name, err)
		}
	}
	var network NetworkConfig
	block := network.settings()
	block["testnet"] = settings.Flag(&network.Testnet)
	block["explorer"] = settings.Strings(&network.Explorer)
	block["transfer"] = settings.List(&network.Transfer)
	block["asset"] = settings.Once(network.parseAsset)
	if err := block.Parse(d); err != nil {
		return err
	}
	if len(names) > 1 && (network.RPC != "" || network.Asset != nil || network.Explorer != "") {
		return d.Err("rpc, asset and explorer belong to one chain; give each network a line and a block of its own")
	}
	for _, name := range names {
		network.Name = name
		c.Networks = append(c.Networks, network)
	}
	return nil
}

func (n *NetworkConfig) parseAsset(d *caddyfile.Dispenser) error {
	asset := new(AssetConfig)
	n.Asset = asset
	if err := settings.Args(d, &asset.Currency, &asset.Address); err != nil {
		return err
	}
	decimals := -1
	err := settings.Block{
		"decimals": settings.Int(&decimals, 0),
		"eip712":   settings.Strings(&asset.EIP712Name, &asset.EIP712Version),
	}.Parse(d)
	if decimals >= 0 {
		asset.Decimals = &decimals
	}
	return err
}
