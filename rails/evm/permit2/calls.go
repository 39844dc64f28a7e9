package permit2

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

// proxyCall is what a transaction asked of one of x402's proxies. No event names a payment's nonce, so only
// this tells two equal transfers apart. The zero value stands for any other transaction, such as one that
// reaches a proxy through another contract.
type proxyCall struct {
	scheme *scheme
	owner  common.Address
	nonce  common.Hash
}

// decodeCall reads the leading arguments of settle or settleWithPermit, which all have fixed places.
func decodeCall(to common.Address, input []byte) proxyCall {
	const (
		// The permit comes first, as token, amount, nonce and deadline. The owner follows.
		nonceWord = 2
		ownerWord = 4
		// settleWithPermit has the token's permit before all that.
		tokenPermit      = "(uint256,uint256,bytes32,bytes32,uint8)"
		tokenPermitWords = 5
	)
	var call proxyCall
	ownerAt := ownerWord
	switch to {
	case exact.proxy:
		call.scheme = exact
	case upto.proxy:
		call.scheme = upto
		ownerAt++ // the amount comes before it
	default:
		return proxyCall{}
	}

	arguments, plain := bytes.CutPrefix(input, evm.Selector("settle("+call.scheme.settleArguments+")"))
	skipped := 0
	if !plain {
		var sponsored bool
		arguments, sponsored = bytes.CutPrefix(input, evm.Selector("settleWithPermit("+tokenPermit+","+call.scheme.settleArguments+")"))
		if !sponsored {
			return proxyCall{}
		}
		skipped = tokenPermitWords
	}
	if len(arguments) < (skipped+ownerAt+1)*common.HashLength {
		return proxyCall{}
	}
	wordAt := func(i int) []byte { return arguments[(skipped+i)*common.HashLength:][:common.HashLength] }
	call.nonce = common.BytesToHash(wordAt(nonceWord))
	call.owner = common.BytesToAddress(wordAt(ownerAt))
	return call
}

// maxCachedCalls bounds a callCache to a few megabytes.
const maxCachedCalls = 20_000

// callCache remembers the transactions that have been read. A payer may have made thousands of equal
// transfers, and without it a search that ran out of time would read the same ones at every try.
type callCache struct {
	mu    sync.Mutex
	calls map[common.Hash]proxyCall
}

// read returns what a transaction asked for. Its hash covers that, so the answer never changes.
func (c *callCache) read(ctx context.Context, node *evm.Node, hash common.Hash) (proxyCall, error) {
	c.mu.Lock()
	call, known := c.calls[hash]
	c.mu.Unlock()
	if known {
		return call, nil
	}

	sent, err := node.Transaction(ctx, hash)
	if err != nil {
		return proxyCall{}, err
	}
	if sent == nil {
		return proxyCall{}, fmt.Errorf("the node has an event of transaction %s, and not the transaction", hash)
	}
	if sent.To != nil {
		call = decodeCall(*sent.To, sent.Input)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls == nil || len(c.calls) >= maxCachedCalls {
		c.calls = map[common.Hash]proxyCall{}
	}
	c.calls[hash] = call
	return call, nil
}
