package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/need"
)

// This file runs the third-party programs under interop/. Their tests are in interop_*_test.go.

const minNodeVersion = 22

var nodeVersion = sync.OnceValue(func() int {
	output, _ := exec.Command("node", "-p", "process.versions.node").Output() // without Node, the version is 0
	major, _, _ := strings.Cut(string(output), ".")
	version, _ := strconv.Atoi(major)
	return version
})

// interopPath returns the path of something that interop/install makes.
func interopPath(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("..", "interop", name))
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		need.Missing(t, "interop/"+name+": run interop/install")
	}
	return path
}

// interopCommand prepares a program that ends with the test. Its time limit is long, since
// a test may prepare it before waiting for its turn among the parallel ones.
func interopCommand(t *testing.T, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, program, args...)
}

// nodeCommand prepares Node to run a script, named relative to interop/.
func nodeCommand(t *testing.T, script string, args ...string) *exec.Cmd {
	t.Helper()
	if nodeVersion() < minNodeVersion {
		need.Missing(t, "Node "+strconv.Itoa(minNodeVersion)+" or later")
	}
	interopPath(t, "node_modules")
	return interopCommand(t, "node", append([]string{interopPath(t, script)}, args...)...)
}

// runClient gives interop/clients/NAME.mjs an order, and decodes its answer.
func runClient(t *testing.T, name string, order, answer any) {
	t.Helper()
	exchangeJSON(t, nodeCommand(t, "clients/"+name+".mjs"), order, answer)
}

func exchangeJSON(t *testing.T, cmd *exec.Cmd, order, answer any) {
	t.Helper()
	input, err := json.Marshal(order)
	if err != nil {
		t.Fatal(err)
	}
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &stderr
	output, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(output, answer)
	}
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, output, &stderr)
	}
}

// interopOrder asks a client for one purchase over HTTP, and interopAnswer is what it got.
type interopOrder struct {
	URL        string `json:"url"`
	Body       string `json:"body"`
	PrivateKey string `json:"privateKey,omitempty"`
	RPC        string `json:"rpc,omitempty"`
	CardToken  string `json:"cardToken,omitempty"`
}

type interopAnswer struct {
	Status int    `json:"status"`
	Body   string `json:"body"`
	// Reference is the transaction or payment intent, as the client read it from the receipt header.
	Reference string `json:"reference"`
}

// interopShop starts a gateway with these rails, and returns an order for what it sells at these prices.
func interopShop(bed *testbed.Bed, rails, prices string) interopOrder {
	bed.Start(testbed.Shop(rails + `
		capability company.verify {
			description "Checks a company <against> the register & more: ü"
			route POST /v1/companies/verify
			input {
				company_id string required
			}
			` + prices + `
		}`))
	return interopOrder{URL: bed.URL + "/v1/companies/verify", Body: `{"company_id":"acme"}`}
}

// expectServed checks that the one backend run saw the order's body, and that one payment was made.
func (a interopAnswer) expectServed(t *testing.T, bed *testbed.Bed, order interopOrder) {
	t.Helper()
	var echo testbed.Echo
	if err := json.Unmarshal([]byte(a.Body), &echo); err != nil || a.Status != 200 || echo.Body != order.Body {
		t.Fatalf("want the backend's echo of %s, got %d %s", order.Body, a.Status, a.Body)
	}
	bed.ExpectTotals(1, 1)
}

// expectTransfer checks that the wallet paid 0.08 USDC, in the transaction that the client was told of.
func (a interopAnswer) expectTransfer(t *testing.T, bed *testbed.Bed, order interopOrder) {
	t.Helper()
	a.expectServed(t, bed, order)
	if paid := bed.Transfers()[0]; paid.From != bed.Wallet.Address || paid.Amount != 80_000 || paid.Tx.Hex() != a.Reference {
		t.Errorf("the client was told of %s, but the chain has %+v", a.Reference, paid)
	}
}

// With every rail on offer in one 402, each client must find its own among the others.
const (
	interopRails  = "{$RAIL_X402}\nrail mpp\n{$RAIL_STRIPE}"
	interopPrices = "price 0.08 USDC\nprice 0.50 USD"
)

// interopBuyWithWallet has a client make one purchase with a funded wallet.
func interopBuyWithWallet(t *testing.T, client *exec.Cmd) {
	t.Helper()
	bed := testbed.New(t)
	order := interopShop(bed, interopRails, interopPrices)
	order.PrivateKey = bed.Wallet.PrivateKey()
	var answer interopAnswer
	exchangeJSON(t, client, order, &answer)
	answer.expectTransfer(t, bed, order)
}
