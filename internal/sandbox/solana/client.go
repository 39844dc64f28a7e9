package solana

import (
	"context"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/rpc"
)

// Reader is what a buyer needs to know to make a transaction. A Ledger is one, and so is a Client.
type Reader interface {
	LatestBlockhash() (Key, error)
	Mint(address Key) (Mint, error)
}

// Client calls the node at a URL.
type Client struct{ URL string }

// Call calls any method.
func (c Client) Call(result any, method string, params ...any) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	node, err := rpc.DialContext(ctx, c.URL)
	if err != nil {
		return err
	}
	defer node.Close()
	return node.CallContext(ctx, result, method, params...)
}

type readOptions struct {
	Commitment string `json:"commitment"`
	Encoding   string `json:"encoding,omitempty"`
}

// LatestBlockhash implements Reader.
func (c Client) LatestBlockhash() (Key, error) {
	var latest valued[latestBlockhash]
	err := c.Call(&latest, "getLatestBlockhash", readOptions{Commitment: "confirmed"})
	return latest.Value.Blockhash, err
}

// Mint implements Reader.
func (c Client) Mint(address Key) (Mint, error) {
	var info valued[accountInfo]
	if err := c.Call(&info, "getAccountInfo", address, readOptions{Commitment: "confirmed", Encoding: "base64"}); err != nil {
		return Mint{}, err
	}
	data, err := base64.StdEncoding.DecodeString(info.Value.Data[0])
	if err != nil || len(data) <= decimalsAt {
		return Mint{}, fmt.Errorf("there is no token at %s", address)
	}
	return Mint{Address: address, Program: info.Value.Owner, Decimals: data[decimalsAt]}, nil
}
