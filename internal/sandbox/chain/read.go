package chain

import (
	"context"
	"math/big"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

// Transfer is a movement of tokens that the chain has recorded.
type Transfer struct {
	From   common.Address
	Amount int64
	Tx     common.Hash
	Block  uint64
}

// Simulate runs a call to the token on the latest block, changing nothing.
// The error of a call that reverts holds the contract's message.
func (c *Chain) Simulate(call []byte) ([]byte, error) { return c.SimulateAt(token.Address, call) }

// SimulateAt is Simulate for any contract.
func (c *Chain) SimulateAt(contract common.Address, call []byte) ([]byte, error) {
	return c.Client.CallContract(context.Background(), ethereum.CallMsg{From: c.Relayer(), To: &contract, Data: call}, nil)
}

// Balance returns an account's tokens.
func (c *Chain) Balance(account common.Address) (int64, error) {
	answer, err := c.Simulate(token.Call("balanceOf(address)", account))
	return new(big.Int).SetBytes(answer).Int64(), err
}

// TransfersTo returns every transfer that an account has received, of either token, oldest first.
func (c *Chain) TransfersTo(account common.Address) ([]Transfer, error) {
	logs, err := c.Client.FilterLogs(context.Background(), ethereum.FilterQuery{
		Addresses: []common.Address{token.Address, token.PlainAddress},
		Topics:    [][]common.Hash{{token.ABI.Events["Transfer"].ID}, nil, {topic(account)}},
	})
	transfers := make([]Transfer, len(logs))
	for i, log := range logs {
		transfers[i] = Transfer{
			From:   common.BytesToAddress(log.Topics[1][:]),
			Amount: new(big.Int).SetBytes(log.Data).Int64(),
			Tx:     log.TxHash,
			Block:  log.BlockNumber,
		}
	}
	return transfers, err
}
