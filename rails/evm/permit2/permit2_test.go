package permit2

import (
	"bytes"
	"encoding/hex"
	"slices"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// numberedCall returns a call whose nth word is n, with a few bytes after it, as the builder-code extension adds.
func numberedCall(selector string) []byte {
	call, _ := hex.DecodeString(selector)
	for n := range byte(16) {
		call = append(call, common.Hash{31: n}.Bytes()...)
	}
	return append(call, "suffix"...)
}

// The selectors are those of the deployed proxies.
func TestDecodeCallFindsTheNonceAndTheOwner(t *testing.T) {
	for selector, want := range map[string]struct {
		scheme       *scheme
		nonce, owner byte
	}{
		"13cd3b53": {exact, 2, 4},
		"fa340378": {exact, 7, 9},
		"ff11e7b4": {upto, 2, 5},
		"016c1748": {upto, 7, 10},
	} {
		call := numberedCall(selector)
		got := decodeCall(want.scheme.proxy, call)
		if got != (proxyCall{scheme: want.scheme, nonce: common.Hash{31: want.nonce}, owner: common.Address{19: want.owner}}) {
			t.Errorf("%s: got %+v", selector, got)
		}
		if got := decodeCall(permit2Address, call); got != (proxyCall{}) {
			t.Errorf("%s, sent to another contract: got %+v", selector, got)
		}
	}
}

func FuzzDecodeCall(f *testing.F) {
	f.Add(numberedCall("ff11e7b4"))
	f.Add(numberedCall("016c1748")[:300])
	f.Fuzz(func(t *testing.T, input []byte) {
		call := decodeCall(upto.proxy, input)
		if call.scheme != nil && !(bytes.Contains(input, call.nonce[:]) && bytes.Contains(input, call.owner[:])) {
			t.Errorf("%x does not hold %+v", input, call)
		}
	})
}

// FuzzDecode checks that the facilitator is sent the same payment as was decoded, however that was spelled.
func FuzzDecode(f *testing.F) {
	const account = `"0x857b06519E91e3A54538791bDbb0E22373e36b66"`
	signed := `{"signature":"0xabcd","permit2Authorization":{"from":` + account + `,"permitted":{"token":` + account +
		`,"amount":"50000"},"spender":` + account + `,"nonce":"0x1f","deadline":1800000000,"witness":{"to":` + account +
		`,"facilitator":` + account + `,"validAfter":"0"}}}`
	f.Add(signed, string(declaration))
	f.Add(signed, `{"info":{"from":`+account+`,"amount":"50000","nonce":"7","signature":"0xabcd","version":"1"}}`)
	f.Add(`{"signature":"0xabcd","permit2Authorization":{}}`, `null`)

	m := Upto(&evm.Acceptor{Networks: []*evm.Network{{}}})
	decode := func(payload []byte, extensions map[string]jsontext.Value) (mechanism.X402Proof, error) {
		accepted := facilitator.Requirements{Scheme: upto.name, Network: "eip155:1", Asset: permit2Address.Hex()}
		return m.Decode(&mechanism.X402Payment{Version: 2, Accepted: accepted, Payload: payload, BuyerExtensions: extensions})
	}
	f.Fuzz(func(t *testing.T, payload, extension string) {
		proof, err := decode([]byte(payload), map[string]jsontext.Value{permitExtension: []byte(extension)})
		if err != nil || proof == nil {
			return
		}
		first := proof.(*payment)
		sent, err := json.Marshal(first.payload)
		if err != nil {
			t.Fatal(err)
		}
		proof, err = decode(sent, withSponsoring(nil, first.sponsoring))
		if err != nil {
			t.Fatalf("%s does not decode: %v", sent, err)
		}
		second := proof.(*payment)
		sameKeys := slices.Equal(first.ReplayKey(), second.ReplayKey()) && slices.Equal(first.PermitKey(), second.PermitKey())
		if !sameKeys || first.Authorization.hash(upto) != second.Authorization.hash(upto) {
			t.Errorf("%s became %s", payload, sent)
		}
	})
}
