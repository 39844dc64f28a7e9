package chain

import (
	"maps"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/core/vm/runtime"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/permit2"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

// genesis returns the first block, in which replaced takes the place of the stand-ins' code.
func genesis(relayer common.Address, replaced map[common.Address][]byte, funded []common.Address) (*core.Genesis, error) {
	block := core.DeveloperGenesisBlock(blockGas, &relayer)
	block.Config.ChainID = big.NewInt(token.ChainID)
	block.Timestamp = uint64(time.Now().Unix() - 1)

	contracts := token.CreationCodes()
	maps.Copy(contracts, permit2.CreationCodes())
	for address, creation := range contracts {
		code, _, err := runtime.Execute(creation, nil, nil)
		if err != nil {
			return nil, err
		}
		if other, ok := replaced[address]; ok {
			code = other
		}
		account := types.Account{Code: code, Balance: new(big.Int)}
		if address == token.Address || address == token.PlainAddress {
			account.Storage = tokenStorage(funded)
		}
		block.Alloc[address] = account
	}
	return block, nil
}

func tokenStorage(funded []common.Address) map[common.Hash]common.Hash {
	balancesSlot := word(0)
	supplySlot := word(1)
	allowancesSlot := word(2)
	storage := map[common.Hash]common.Hash{supplySlot: word(Allowance * int64(len(funded)))}
	for _, account := range funded {
		storage[entrySlot(balancesSlot, account)] = word(Allowance)
		storage[entrySlot(entrySlot(allowancesSlot, account), permit2.Address)] = common.MaxHash
	}
	return storage
}

// entrySlot is where Solidity keeps a mapping's value for an account.
func entrySlot(mapping common.Hash, account common.Address) common.Hash {
	return crypto.Keccak256Hash(topic(account).Bytes(), mapping[:])
}
