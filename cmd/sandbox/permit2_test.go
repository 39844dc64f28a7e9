package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func TestBuyPaysByUptoAndByPermit2(t *testing.T) {
	text, err := os.ReadFile("../../Caddyfile.example")
	if err != nil {
		t.Fatal(err)
	}
	changed := strings.NewReplacer(
		"network base-sepolia {", "network base-sepolia {\ntransfer eip3009 permit2",
		"price free", "price 0.05 USDC\nmeter {\nrate 0.000001 USDC header Content-Length\n}",
	).Replace(string(text))
	caddyfile := filepath.Join(t.TempDir(), "Caddyfile")
	if err := os.WriteFile(caddyfile, []byte(changed), 0o600); err != nil {
		t.Fatal(err)
	}
	port := stayUp(t, "--config="+caddyfile)

	// buy returns the answer's body, and what the merchant gained by it.
	buy := func(path string, args ...string) (string, int64) {
		before := merchantBalance(t, port)
		var out strings.Builder
		args = append([]string{"buy", fmt.Sprintf("http://localhost:%d%s", port, path), "--port", strconv.Itoa(port)}, args...)
		if err := execute(t.Context(), &out, args...); err != nil {
			t.Fatalf("%v: %s", err, &out)
		}
		_, body, _ := strings.Cut(out.String(), "\n") // after the receipt's id
		return body, merchantBalance(t, port) - before
	}
	if body, gained := buy("/v1/companies/verify", "-d", verifyInput, "--pay", "permit2"); gained != price {
		t.Errorf("by Permit2, the merchant gained %d units for %s", gained, body)
	}
	if body, gained := buy("/v1/companies/acme", "--pay", "upto"); gained != int64(len(body)) {
		t.Errorf("by upto, the merchant gained %d units for the %d bytes of %s", gained, len(body), body)
	}
}
