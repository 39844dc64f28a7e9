package evm

import (
	"context"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
)

// Incoming calls visit for each transaction that has sent the token to PayTo, with the number of its
// transfers that did. It begins a little before since, and asks for as many blocks at once as the node allows.
func (n *Network) Incoming(ctx context.Context, since time.Time, visit func(transaction common.Hash, transfers int) error) error {
	head, err := n.Node.Block(ctx, Latest)
	if err != nil {
		return err
	}
	from, err := n.Node.blockBefore(ctx, since, head)
	if err != nil {
		return err
	}
	var anySender []common.Hash
	topics := [][]common.Hash{{TransferEvent}, anySender, {Word(n.PayTo)}}
	search := n.Node.newSearch(n.Token.Address, topics)
	for from <= uint64(head.Number) {
		to := min(from+logSpans[search.step]-1, uint64(head.Number))
		events, err := search.events(ctx, from, to)
		if errors.Is(err, errNarrowed) {
			continue
		}
		if err != nil {
			return err
		}
		transfers := map[common.Hash]int{}
		for _, event := range events {
			transfers[event.Transaction]++
		}
		for transaction, count := range transfers {
			if err := visit(transaction, count); err != nil {
				return err
			}
		}
		from = to + 1
	}
	return nil
}

// MinedAt returns the time of a transaction's block.
func (n *Node) MinedAt(ctx context.Context, mined *Receipt) (time.Time, error) {
	block, err := n.Block(ctx, hexutil.EncodeUint64(uint64(mined.Block)))
	return time.Unix(int64(block.Time), 0).UTC(), err
}
