package tempo

import (
	"errors"
	"math/big"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
)

var (
	keychain   = common.HexToAddress("0xaAAAaaAA00000000000000000000000000000000")
	feeManager = common.HexToAddress("0xfeEC000000000000000000000000000000000000")

	transferEvent = crypto.Keccak256Hash([]byte("Transfer(address,address,uint256)"))
	memoEvent     = crypto.Keccak256Hash([]byte("TransferWithMemo(address,address,uint256,bytes32)"))

	transferWithMemo = selector("transferWithMemo(address,uint256,bytes32)")
	plainTransfer    = selector("transfer(address,uint256)")
	balanceOf        = selector("balanceOf(address)")
	decimals         = selector("decimals()")
	getKey           = selector("getKey(address,address)")
)

func selector(signature string) string { return string(crypto.Keccak256([]byte(signature))[:4]) }

func word(account common.Address) common.Hash { return common.BytesToHash(account[:]) }

func number(n int64) common.Hash { return common.BigToHash(big.NewInt(n)) }

var errReverted = errors.New("execution reverted")

// run makes a call of the token or the keychain, on a copy of the balances.
func (l *Ledger) run(balances map[common.Address]int64, from common.Address, call Call) ([]byte, []event, error) {
	if call.To != Token && call.To != keychain { // an account without code
		return nil, nil, nil
	}
	if len(call.Data)%32 != 4 {
		return nil, nil, errReverted
	}
	function := string(call.Data[:4])
	var args []common.Hash
	for arg := range slices.Chunk(call.Data[4:], 32) {
		args = append(args, common.Hash(arg))
	}
	account := func(i int) common.Address { return common.BytesToAddress(args[i][:]) }

	switch {
	case call.To == keychain && function == getKey && len(args) == 2:
		return l.describeKey(keyOf{account(0), account(1)}), nil, nil
	case call.To == keychain:
	case function == decimals:
		return number(6).Bytes(), nil, nil
	case function == balanceOf && len(args) == 1:
		return number(balances[account(0)]).Bytes(), nil, nil
	case function == plainTransfer && len(args) == 2 && args[1].Big().IsInt64():
		moved, err := l.move(balances, from, account(0), args[1].Big().Int64())
		return number(1).Bytes(), []event{moved}, err
	case function == transferWithMemo && len(args) == 3 && args[1].Big().IsInt64():
		moved, err := l.move(balances, from, account(0), args[1].Big().Int64())
		noted := event{Address: Token, Topics: []common.Hash{memoEvent, word(from), args[0], args[2]}, Data: args[1]}
		return nil, []event{moved, noted}, err
	}
	return nil, nil, errReverted
}

func (l *Ledger) move(balances map[common.Address]int64, from, to common.Address, amount int64) (event, error) {
	if balances[from] < amount || l.blocked[from] || l.blocked[to] || to == Token || to == (common.Address{}) {
		return event{}, errReverted
	}
	balances[from] -= amount
	balances[to] += amount
	return transferred(from, to, amount), nil
}

func transferred(from, to common.Address, amount int64) event {
	return event{Address: Token, Topics: []common.Hash{transferEvent, word(from), word(to)}, Data: number(amount)}
}

// describeKey answers with a key's kind, address, expiry, and whether it is limited and revoked.
func (l *Ledger) describeKey(key keyOf) []byte {
	var words [5]common.Hash
	info := l.keys[key]
	if info.expiry != 0 {
		words[1] = word(key.key)
		words[2] = number(int64(info.expiry))
	}
	if info.revoked {
		words[4] = number(1)
	}
	return slices.Concat(words[0][:], words[1][:], words[2][:], words[3][:], words[4][:])
}
