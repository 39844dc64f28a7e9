// Package chain runs a real EVM in this process, with the sandbox's tokens and Permit2 on it.
package chain

import (
	"crypto/ecdsa"
	"errors"
	"fmt"
	"math/big"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/eth"
	"github.com/ethereum/go-ethereum/eth/catalyst"
	"github.com/ethereum/go-ethereum/eth/ethconfig"
	"github.com/ethereum/go-ethereum/eth/filters"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/node"
	"github.com/ethereum/go-ethereum/p2p"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

// Allowance is what an account starts with, and what the faucet gives over RPC.
const Allowance = 1000 * token.USDC

// blockGas holds several thousand transfers.
const blockGas = 1_000_000_000

// Chain is an in-memory chain that makes a block every second.
type Chain struct {
	// Client reads the chain directly, past any fault or limit of an RPC.
	Client *ethclient.Client

	node    *node.Node
	eth     *eth.Ethereum
	beacon  *catalyst.SimulatedBeacon
	relayer *ecdsa.PrivateKey // pays the gas of everyone's transactions
	stop    chan struct{}
	mining  sync.WaitGroup

	mu      sync.Mutex
	nonces  map[common.Address]uint64
	pending map[common.Hash]*Tx
}

// Start starts a chain on which each of the funded accounts holds Allowance of each token, and lets Permit2 spend it.
func Start(funded ...common.Address) (*Chain, error) { return StartWith(nil, funded...) }

// StartWith is Start with other code at some addresses, such as the real Permit2's. Empty code removes a contract.
func StartWith(code map[common.Address][]byte, funded ...common.Address) (*Chain, error) {
	relayer, err := crypto.GenerateKey()
	if err != nil {
		return nil, err
	}
	c := &Chain{relayer: relayer, stop: make(chan struct{}), nonces: map[common.Address]uint64{}, pending: map[common.Hash]*Tx{}}
	if c.node, err = node.New(&node.Config{P2P: p2p.Config{NoDiscovery: true, NoDial: true}}); err != nil {
		return nil, err
	}
	if err := c.boot(code, funded); err != nil {
		return nil, errors.Join(fmt.Errorf("starting the chain: %w", err), c.node.Close())
	}
	c.seal()
	c.mining.Go(c.mine)
	return c, nil
}

// Close stops the chain.
func (c *Chain) Close() {
	close(c.stop)
	c.mining.Wait()
	c.Client.Close()
	_ = c.node.Close()
}

// Relayer is the account that sends relayed transactions.
func (c *Chain) Relayer() common.Address { return crypto.PubkeyToAddress(c.relayer.PublicKey) }

// Head returns the latest block's number.
func (c *Chain) Head() uint64 { return c.eth.BlockChain().CurrentBlock().Number.Uint64() }

// boot assembles what go-ethereum's simulated backend does, which would hide its RPC client.
func (c *Chain) boot(code map[common.Address][]byte, funded []common.Address) (err error) {
	config := ethconfig.Defaults
	if config.Genesis, err = genesis(c.Relayer(), code, funded); err != nil {
		return err
	}
	config.SyncMode = ethconfig.FullSync
	config.LogNoHistory = true
	config.RPCEVMTimeout = 0 // or a crowd of calls on a busy machine would fail as if they had reverted
	config.Miner.GasCeil = blockGas
	config.TxPool.NoLocals = true
	config.TxPool.AccountSlots, config.TxPool.AccountQueue = 1<<16, 1<<16
	config.TxPool.GlobalSlots, config.TxPool.GlobalQueue = 1<<16, 1<<16
	config.TrieCleanCache, config.TrieDirtyCache, config.SnapshotCache = 16, 16, 16
	if c.eth, err = eth.New(c.node, &config); err != nil {
		return err
	}
	logs := filters.NewFilterAPI(filters.NewFilterSystem(c.eth.APIBackend, filters.Config{}))
	c.node.RegisterAPIs([]rpc.API{{Namespace: "eth", Service: logs}})
	if err := c.node.Start(); err != nil {
		return err
	}
	c.Client = ethclient.NewClient(c.node.Attach())
	c.beacon, err = catalyst.NewSimulatedBeacon(0, common.Address{}, c.eth)
	return err
}

// mine seals a block as each second begins. Every block is stamped at least a
// second after the last, so a faster pace would run the chain ahead of the clock.
func (c *Chain) mine() {
	for {
		next := time.Unix(int64(c.eth.BlockChain().CurrentBlock().Time)+1, 0)
		select {
		case <-c.stop:
			return
		case <-time.After(time.Until(next)):
			c.seal()
		}
	}
}

func (c *Chain) seal() {
	receipts := c.eth.BlockChain().GetReceiptsByHash(c.beacon.Commit())
	// The pool follows the head in the background, and until then refuses an account that this block funded.
	_ = c.eth.TxPool().Sync() // fails only when the chain is stopping
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, receipt := range receipts {
		if tx, ok := c.pending[receipt.TxHash]; ok {
			tx.succeeded = receipt.Status == types.ReceiptStatusSuccessful
			close(tx.mined)
			delete(c.pending, receipt.TxHash)
		}
	}
}

func word(n int64) common.Hash { return common.BigToHash(big.NewInt(n)) }

func topic(account common.Address) common.Hash { return common.BytesToHash(account[:]) }
