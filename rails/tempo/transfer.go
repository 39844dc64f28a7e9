package tempo

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

var (
	transferSelector = selector("transferWithMemo(address,uint256,bytes32)")
	// memoEvent has the sender, the recipient and the memo as topics, and the amount as data.
	memoEvent = evm.Keccak("TransferWithMemo(address,address,uint256,bytes32)")
)

// selector begins the call of a contract's function.
func selector(signature string) []byte { return evm.Keccak(signature).Bytes()[:4] }

// transfer is a payment as the chain records it.
type transfer struct {
	evm.Transfer
	memo common.Hash
}

// transfer returns the transaction's transfer, if that is all that it does.
func (tx *transaction) transfer() (transfer, error) {
	if len(tx.Calls) != 1 {
		return transfer{}, fmt.Errorf("the transaction makes %d calls; "+
			"it must make one transfer, with no swap or split", len(tx.Calls))
	}
	if len(tx.Delegations) > 0 {
		return transfer{}, errors.New("the transaction has an authorization list; it must make one transfer and nothing else")
	}
	const word = common.HashLength
	errNoTransfer := errors.New("the transaction's call is not a plain transferWithMemo")
	only := tx.Calls[0]
	arguments, ok := bytes.CutPrefix(only.Data, transferSelector)
	if !ok || len(arguments) != 3*word || only.Value.Sign() != 0 {
		return transfer{}, errNoTransfer
	}
	made := transfer{
		Transfer: evm.Transfer{
			Token: only.To,
			From:  tx.account,
			To:    common.BytesToAddress(arguments[:word]),
			Value: common.Hash(arguments[word : 2*word]),
		},
		memo: common.Hash(arguments[2*word:]),
	}
	if !bytes.Equal(made.callData(), only.Data) { // the recipient's padding is not zero
		return transfer{}, errNoTransfer
	}
	return made, nil
}

func (t transfer) callData() []byte {
	return slices.Concat(transferSelector, evm.Word(t.To).Bytes(), t.Value[:], t.memo[:])
}

func (t transfer) topics() []common.Hash {
	return []common.Hash{memoEvent, evm.Word(t.From), evm.Word(t.To), t.memo}
}

// isIn reports whether a mined transaction made the transfer.
func (t transfer) isIn(mined *evm.Receipt) bool {
	return slices.Contains(transfersIn(mined, t.Token), t)
}

// transfersIn returns a mined transaction's transfers of a token that have a memo.
func transfersIn(mined *evm.Receipt, token common.Address) []transfer {
	var found []transfer
	for _, event := range mined.EventsOf(token) {
		if len(event.Topics) != 4 || event.Topics[0] != memoEvent || len(event.Data) != common.HashLength {
			continue
		}
		found = append(found, transfer{
			Transfer: evm.Transfer{
				Token: token,
				From:  common.BytesToAddress(event.Topics[1][:]),
				To:    common.BytesToAddress(event.Topics[2][:]),
				Value: common.Hash(event.Data),
			},
			memo: event.Topics[3],
		})
	}
	return found
}
