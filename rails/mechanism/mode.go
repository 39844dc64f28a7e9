package mechanism

import "errors"

// Chain is what a family knows about the money on one of its networks.
type Chain struct {
	// BuiltIn says that the family knows for certain whether the network is a test network.
	BuiltIn bool
	Test    bool
	// TestNetwork is one to suggest in place of a main network.
	TestNetwork string
}

// CheckMode keeps real money out of a rail that is not live, and test money out of one that is.
func (c Chain) CheckMode(network NetworkConfig, live bool) error {
	test := c.Test || network.Testnet
	switch {
	case network.Testnet && !c.Test && c.BuiltIn:
		return errors.New("this is a main network; remove `testnet`")
	case test && live:
		return errors.New("a test network's tokens are free, so it cannot be part of a live rail; " +
			"remove the network, or `live`")
	case !test && !live && !c.BuiltIn:
		return errors.New("this chain may carry real money; add `live` to the rail, or `testnet` to the network's block")
	case !test && !live:
		return errors.New("this network carries real money; add `live` to the rail, " +
			"or use a test network such as " + c.TestNetwork)
	}
	return nil
}
