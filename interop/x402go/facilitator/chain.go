package main

import (
	"bytes"
	"context"
	"math/big"
	"strings"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/x402-foundation/x402/go/v2/mechanisms/evm"
)

// chain is the SDK's view of a node, with the account that pays for gas.
type chain struct {
	// The schemes call none of the methods that are left to this nil interface.
	evm.FacilitatorEvmSigner

	node    *ethclient.Client
	id      *big.Int
	account *bind.TransactOpts
}

func dial(url, privateKey string) (*chain, error) {
	key, err := crypto.HexToECDSA(strings.TrimPrefix(privateKey, "0x"))
	if err != nil {
		return nil, err
	}
	node, err := ethclient.Dial(url)
	if err != nil {
		return nil, err
	}
	id, err := node.ChainID(context.Background())
	if err != nil {
		return nil, err
	}
	return &chain{node: node, id: id, account: bind.NewKeyedTransactor(key, id)}, nil
}

func (c *chain) GetAddresses() []string { return []string{c.account.From.Hex()} }

func (c *chain) GetChainID(context.Context) (*big.Int, error) { return c.id, nil }

func (c *chain) GetCode(ctx context.Context, address string) ([]byte, error) {
	return c.node.CodeAt(ctx, common.HexToAddress(address), nil)
}

func (c *chain) ReadContract(ctx context.Context, address string, definition []byte, function string, args ...any) (any, error) {
	contract, input, err := encodeCall(definition, function, args)
	if err != nil {
		return nil, err
	}
	output, err := c.node.CallContract(ctx, ethereum.CallMsg{From: c.account.From, To: new(common.HexToAddress(address)), Data: input}, nil)
	if err != nil {
		return nil, err
	}
	results, err := contract.Unpack(function, output)
	if err != nil || len(results) == 0 {
		return nil, err
	}
	return results[0], nil
}

func (c *chain) WriteContract(ctx context.Context, address string, definition []byte, function string, suffix []byte, args ...any) (string, error) {
	_, input, err := encodeCall(definition, function, args)
	if err != nil {
		return "", err
	}
	return c.SendTransaction(ctx, address, append(input, suffix...))
}

func (c *chain) SendTransaction(ctx context.Context, to string, input []byte) (string, error) {
	account := *c.account
	account.Context = ctx
	tx, err := bind.NewBoundContract(common.HexToAddress(to), abi.ABI{}, c.node, c.node, c.node).RawTransact(&account, input)
	if err != nil {
		return "", err
	}
	return tx.Hash().Hex(), nil
}

func (c *chain) WaitForTransactionReceipt(ctx context.Context, hash string) (*evm.TransactionReceipt, error) {
	receipt, err := bind.WaitMined(ctx, c.node, common.HexToHash(hash))
	if err != nil {
		return nil, err
	}
	return &evm.TransactionReceipt{Status: receipt.Status, BlockNumber: receipt.BlockNumber.Uint64(), TxHash: hash, Logs: receipt.Logs}, nil
}

func encodeCall(definition []byte, function string, args []any) (abi.ABI, []byte, error) {
	contract, err := abi.JSON(bytes.NewReader(definition))
	if err != nil {
		return abi.ABI{}, nil, err
	}
	input, err := contract.Pack(function, args...)
	return contract, input, err
}
