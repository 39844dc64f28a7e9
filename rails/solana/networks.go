package solana

import (
	"errors"
	"regexp"
)

// idPrefix begins the CAIP-2 id of every Solana cluster. The rest is the start of its genesis hash.
const idPrefix = "solana:"

// genesisInID is how many characters of that hash an id has.
const genesisInID = 32

var idSyntax = regexp.MustCompile(`^solana:[1-9A-HJ-NP-Za-km-z]{32}$`)

// cluster is a Solana network. Only the name and the id are set for one that is not built in.
type cluster struct {
	name, id string
	test     bool
	// usdc is Circle's mint.
	usdc string
	// explorerQuery makes the explorer show this cluster.
	explorerQuery string
}

const (
	builtInExplorer = "https://explorer.solana.com"
	usdcDecimals    = 6
)

var builtInClusters = []cluster{
	{
		name: "solana", id: "solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp",
		usdc: "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v",
	},
	{
		name: "solana-devnet", id: "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1", test: true,
		usdc: "4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU", explorerQuery: "?cluster=devnet",
	},
}

func (c cluster) isBuiltIn() bool { return c.usdc != "" }

// findCluster resolves a name or a CAIP-2 id.
func findCluster(name string) (cluster, error) {
	for _, known := range builtInClusters {
		if known.name == name || known.id == name {
			return known, nil
		}
	}
	if !idSyntax.MatchString(name) {
		return cluster{}, errors.New("for Solana, use solana, solana-devnet, or a cluster's CAIP-2 id")
	}
	return cluster{name: name, id: name}, nil
}
