package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

func TestInteropX402NodeClientsBuy(t *testing.T) {
	t.Parallel()
	for _, client := range []string{"x402-fetch", "x402-fetch-v1"} {
		t.Run(client, func(t *testing.T) {
			t.Parallel()
			interopBuyWithWallet(t, nodeCommand(t, "clients/"+client+".mjs"))
		})
	}
}

func TestInteropX402GoClientBuys(t *testing.T) {
	t.Parallel()
	interopBuyWithWallet(t, interopCommand(t, interopPath(t, "bin/buyer")))
}

func TestInteropOfficialFacilitatorSettles(t *testing.T) {
	t.Parallel()
	program := interopPath(t, "bin/facilitator")
	bed := testbed.New(t)
	order := interopShop(bed, `rail x402 {
		network base-sepolia
		pay_to {$MERCHANT}
		facilitator `+startOfficialFacilitator(t, bed, interopCommand(t, program, "-rpc", bed.RPC.URL))+`
	}`, "price 0.08 USDC")
	call := bed.Post("/v1/companies/verify", order.Body)

	bed.Expect(bed.Buy(call, buyer.NewWallet().X402), 402, "payment_invalid") // an empty wallet
	bed.ExpectTotals(0, 0)

	res := bed.Buy(call, bed.Wallet.X402)
	interopAnswer{res.Status, res.Body.String(), res.Decoded("Payment-Response").Get("transaction")}.expectTransfer(t, bed, order)

	// It knows only version 2 here, which is what the gateway sends it for a version 1 buyer too.
	bed.Expect(bed.Buy(call, bed.Wallet.X402V1), 200, "")
	bed.ExpectTotals(2, 2)
}

func startOfficialFacilitator(t *testing.T, bed *testbed.Bed, cmd *exec.Cmd) (url string) {
	t.Helper()
	relayer := buyer.NewWallet()
	if err := bed.Chain.FundGas(relayer.Address); err != nil {
		t.Fatal(err)
	}
	cmd.Env = append(os.Environ(), "PRIVATE_KEY="+relayer.PrivateKey())
	return startFacilitatorProgram(t, cmd)
}

// startFacilitatorProgram runs a program that prints its URL, until the test ends.
func startFacilitatorProgram(t *testing.T, cmd *exec.Cmd) (url string) {
	t.Helper()
	cmd.Stderr = t.Output()
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // killed when the test's context ends
	if url, err = bufio.NewReader(stdout).ReadString('\n'); err != nil {
		t.Fatalf("the facilitator did not start: %v", err)
	}
	return strings.TrimSpace(url)
}
