package chain

import (
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/params"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

// ErrReverted says that a transaction was mined and failed.
var ErrReverted = errors.New("transaction reverted")

// Signer signs transactions for the chain, and finds their senders.
var Signer = types.LatestSignerForChainID(big.NewInt(token.ChainID))

// Tx is a transaction that has been sent.
type Tx struct {
	Hash common.Hash

	succeeded bool
	mined     chan struct{}
	stopped   <-chan struct{}
}

// Wait waits until the transaction is in a block.
func (tx *Tx) Wait() error {
	select {
	case <-tx.stopped:
		return errors.New("the chain has stopped")
	case <-tx.mined:
	}
	if !tx.succeeded {
		return fmt.Errorf("%w: %s", ErrReverted, tx.Hash)
	}
	return nil
}

// Relay sends a call to the token, as anyone may with a signed authorization or cancellation.
func (c *Chain) Relay(call []byte) (*Tx, error) { return c.RelayTo(token.Address, call) }

// RelayTo is Relay for any contract.
func (c *Chain) RelayTo(contract common.Address, call []byte) (*Tx, error) {
	return c.send(c.relayer, contract, 0, call)
}

// Execute relays a call and waits for its block.
func (c *Chain) Execute(call []byte) (common.Hash, error) {
	return wait(c.Relay(call))
}

// Faucet gives an account new tokens, and waits for the block.
func (c *Chain) Faucet(to common.Address, amount int64) (common.Hash, error) {
	return c.Execute(token.Call("faucet(address,uint256)", to, big.NewInt(amount)))
}

// FaucetBoth gives an account Allowance of each token, and waits for the block. It returns the first token's transaction.
func (c *Chain) FaucetBoth(to common.Address) (common.Hash, error) {
	if _, err := c.RelayTo(token.PlainAddress, token.Call("faucet(address,uint256)", to, big.NewInt(Allowance))); err != nil {
		return common.Hash{}, err
	}
	return c.Faucet(to, Allowance) // the relayer's transactions are mined in order
}

// FundGas gives an account one ether for transactions of its own, and waits for the block.
func (c *Chain) FundGas(to common.Address) error {
	_, err := wait(c.send(c.relayer, to, params.Ether, nil))
	return err
}

// Transfer makes a plain ERC-20 transfer from key's account, and waits for the block.
func (c *Chain) Transfer(key *ecdsa.PrivateKey, to common.Address, amount int64) (common.Hash, error) {
	return c.ExecuteAs(key, token.Address, token.Call("transfer(address,uint256)", to, big.NewInt(amount)))
}

// ExecuteAs calls a contract from key's account, and waits for the block.
func (c *Chain) ExecuteAs(key *ecdsa.PrivateKey, contract common.Address, call []byte) (common.Hash, error) {
	if err := c.FundGas(crypto.PubkeyToAddress(key.PublicKey)); err != nil {
		return common.Hash{}, err
	}
	return wait(c.send(key, contract, 0, call))
}

// Sponsor pays for the gas of a transaction that an account has signed, sends it, and waits for the block.
func (c *Chain) Sponsor(from common.Address, signed []byte) error {
	tx := new(types.Transaction)
	if err := tx.UnmarshalBinary(signed); err != nil {
		return err
	}
	if err := c.FundGas(from); err != nil {
		return err
	}
	c.mu.Lock()
	sent, err := c.submit(from, tx)
	c.mu.Unlock()
	_, err = wait(sent, err)
	return err
}

// Sync waits until every transaction sent so far is in a block.
func (c *Chain) Sync() {
	c.mu.Lock()
	pending := slices.Collect(maps.Values(c.pending))
	c.mu.Unlock()
	for _, tx := range pending {
		_ = tx.Wait() // its sender hears of a failure
	}
}

func (c *Chain) send(key *ecdsa.PrivateKey, to common.Address, wei int64, data []byte) (*Tx, error) {
	from := crypto.PubkeyToAddress(key.PublicKey)
	c.mu.Lock()
	defer c.mu.Unlock()
	signed, err := types.SignNewTx(key, Signer, &types.DynamicFeeTx{
		Nonce: c.nonces[from], To: &to, Value: big.NewInt(wei), Data: data,
		Gas: 300_000, GasTipCap: big.NewInt(params.GWei), GasFeeCap: big.NewInt(100 * params.GWei),
	})
	if err != nil {
		return nil, err
	}
	return c.submit(from, signed)
}

// submit puts a transaction in the pool. The caller holds the lock.
func (c *Chain) submit(from common.Address, signed *types.Transaction) (*Tx, error) {
	if err := c.eth.APIBackend.SendTx(context.Background(), signed); err != nil {
		return nil, fmt.Errorf("sending a transaction: %w", err)
	}
	c.nonces[from]++
	tx := &Tx{Hash: signed.Hash(), mined: make(chan struct{}), stopped: c.stop}
	c.pending[tx.Hash] = tx
	return tx, nil
}

func wait(tx *Tx, err error) (common.Hash, error) {
	if err != nil {
		return common.Hash{}, err
	}
	return tx.Hash, tx.Wait()
}
