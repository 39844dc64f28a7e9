package buyer

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/crypto"
)

// The expected signature is the one that mppx 0.17.4 makes for this challenge and throwaway key.
func TestMPPSignsAsMppxDoes(t *testing.T) {
	key, err := crypto.HexToECDSA(strings.Repeat("11", 32))
	if err != nil {
		t.Fatal(err)
	}
	request := base64.RawURLEncoding.EncodeToString([]byte(`{"amount":"80000","currency":"0x036CbD53842c5426634e7929541eC2318f3dCF7e",
		"methodDetails":{"chainId":84532},"recipient":"0x2222222222222222222222222222222222222222"}`))
	proof, err := Wallet{Key: key, Address: crypto.PubkeyToAddress(key.PublicKey)}.MPP(&Response{Header: http.Header{"Www-Authenticate": {
		`Bearer realm="other"`,
		`Payment id="_4FzgQKj792aqRqfBZX4wiKO7HtRDCT3URBzGi1Hsuo", realm="api.example.com", method="evm", intent="charge", ` +
			`request="` + request + `", expires="2030-01-01T00:05:00Z", description="a \"quoted\" word"`,
	}}})
	if err != nil {
		t.Fatal(err)
	}
	const want = "0x31f4c152bcff70a4c189555a1b1e564ecce66c7e9c6c143fff7ba9e50797b6b56b3c9fb2c759b0357e867ec03ca64b1f1eaf72bcd9f279cef875e718af66e2e41c"
	if signed := proof.Signed(); signed.Signature.String() != want || signed.Authorization.Value != 80000 {
		t.Errorf("signed %+v", signed)
	}
	if proof.JSON.Get("challenge.request") != request || proof.JSON.Get("challenge.description") != `a "quoted" word` {
		t.Errorf("the challenge was not echoed: %s", proof.JSON)
	}
}
