package main

import (
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/tempo"
)

// tempoPath is where the facilitator's server plays a Tempo node.
const tempoPath = "/tempo"

var tempoRow = row{
	name: "tempo", path: "/paid", pay: onTempo, want: sold, versus: "mpp",
	gateway: shopWith("rail mpp {\nnetwork tempo-testnet\npay_to $MERCHANT\nrpc $FACILITATOR"+tempoPath+"\n}", ""),
}

// tempoReceipts holds the node's answer to each transaction that is signed and not yet sent, by its
// hexadecimal form. Recovering the sender would make the node the bottleneck.
var tempoReceipts sync.Map

var (
	transferEvent = crypto.Keccak256Hash([]byte("Transfer(address,address,uint256)"))
	memoEvent     = crypto.Keccak256Hash([]byte("TransferWithMemo(address,address,uint256,bytes32)"))
)

func onTempo(w buyer.Wallet, call buyer.Request, challenge *buyer.Response) (buyer.Request, error) {
	var receipt string
	proof, err := w.OnTempo().Altering(func(tx *tempo.Transaction) {
		receipt = tempoReceipt(w.Address, tx.Calls[0].Data)
	}).MPP(challenge)
	tempoReceipts.Store(proof.JSON.Get("payload.signature"), receipt)
	return call.With(proof), err
}

// tempoReceipt has the three events of a real one: the transfer, its memo and the fee.
func tempoReceipt(payer common.Address, callData []byte) string {
	argument := func(i int) common.Hash { return common.Hash(callData[4+32*i:]) }
	from := common.BytesToHash(payer[:])
	event := func(topics string) string {
		return fmt.Sprintf(`{"address":"%s","topics":[%s],"data":"%s"}`, tempo.Token, topics, argument(1))
	}
	transfer := event(fmt.Sprintf(`"%s","%s","%s"`, transferEvent, from, argument(0)))
	memo := event(fmt.Sprintf(`"%s","%s","%s","%s"`, memoEvent, from, argument(0), argument(2)))
	return fmt.Sprintf(`{"blockNumber":"0x1","status":"0x1","logs":[%s,%s,%s]}`, transfer, memo, transfer)
}

// tempoNode mines each transaction once.
func (s *services) tempoNode(w http.ResponseWriter, body buyer.JSON) {
	var result string
	switch body.Get("method") {
	case "eth_chainId":
		result = fmt.Sprintf(`"%#x"`, tempo.ChainID)
	case "eth_call":
		result = `"0x"`
	default:
		receipt, fresh := tempoReceipts.LoadAndDelete(body.Get("params.0"))
		if !fresh {
			http.Error(w, "this transaction was sent before", http.StatusInternalServerError)
			return
		}
		s.settlements.Add(1)
		result = receipt.(string)
	}
	_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":1,"result":`+result+`}`)
}
