package sandbox_test

import (
	"fmt"
	"log"
	"math/big"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/chain"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/sampleapi"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

var (
	wallet = buyer.NewWallet()
	evm    *chain.Chain
)

func TestMain(m *testing.M) {
	var err error
	if evm, err = chain.Start(wallet.Address); err != nil {
		log.Fatal(err)
	}
	defer evm.Close()
	m.Run()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// seller talks to the sandbox's services as a gateway would.
type seller struct {
	*sandbox.World
	buyer.Wallet
	t *testing.T
}

func newSeller(t *testing.T) seller {
	t.Parallel()
	world := must(sandbox.Start(evm, sampleapi.Handler(), sandbox.Ports{}))
	t.Cleanup(world.Close)
	return seller{world, buyer.NewWallet(), t}
}

// payment returns a facilitator request for 0.08 USDC.
func (s seller) payment(from buyer.Wallet, version int) buyer.JSON {
	network, amount := token.Network, "amount"
	if version == 1 {
		network, amount = token.NetworkV1, "maxAmountRequired"
	}
	offer := buyer.JSON(fmt.Sprintf(`{"scheme":"exact","network":%q,%q:"80000","asset":%q,"payTo":%q,"maxTimeoutSeconds":300,"extra":{"name":"USDC","version":"2"}}`,
		network, amount, token.Address.Hex(), s.Address.Hex()))
	body := buyer.JSON(nil).Set("x402Version", version)
	proof := must(from.SignX402(body.Set("accepts", []buyer.JSON{offer})))
	return body.Set("paymentPayload", proof.JSON).Set("paymentRequirements", offer)
}

func (s seller) post(path string, body buyer.JSON) (*buyer.Response, error) {
	return buyer.NewRequest(http.MethodPost, s.Facilitator.URL+path, body.String()).Send(s.t.Context())
}

func (s seller) expect(path string, body buyer.JSON, member, want string) buyer.JSON {
	s.t.Helper()
	res := must(s.post(path, body))
	if res.Body.Get(member) != want {
		s.t.Errorf("%s: want %s %q, got %s", path, member, want, res)
	}
	return res.Body
}

func (s seller) expectTransfers(want int) {
	s.t.Helper()
	evm.Sync()
	if got := len(must(evm.TransfersTo(s.Address))); got != want {
		s.t.Errorf("want %d transfers, got %d", want, got)
	}
}

func TestFacilitatorSettlesOnce(t *testing.T) {
	s := newSeller(t)
	for version := 1; version <= 2; version++ {
		payment := s.payment(wallet, version)
		s.expect("/verify", payment, "isValid", "true")
		s.expect("/settle", payment, "success", "true")
		s.expect("/settle", payment, "errorReason", "invalid_exact_evm_nonce_already_used")
	}
	if got := token.Format(must(evm.Balance(s.Address))); got != "0.16 USDC" {
		t.Errorf("the merchant holds %s", got)
	}
}

func TestFacilitatorRefuses(t *testing.T) {
	s := newSeller(t)
	signing := func(alter func(*token.Authorization)) buyer.JSON { return s.payment(wallet.Altering(alter), 2) }
	good, cancelled := s.payment(wallet, 2), s.payment(wallet, 2)
	must(evm.Execute(token.Cancellation(wallet.Key, common.HexToHash(cancelled.Get("paymentPayload.payload.authorization.nonce")))))
	for reason, payment := range map[string]buyer.JSON{
		"insufficient_funds":                                     s.payment(buyer.NewWallet(), 2),
		"invalid_network":                                        good.Set("paymentRequirements.network", "eip155:1"),
		"invalid_payload":                                        good.Set("paymentPayload.payload", 7),
		"invalid_exact_evm_nonce_already_used":                   cancelled,
		"invalid_exact_evm_payload_signature":                    good.Set("paymentPayload.payload.authorization.validAfter", "1"),
		"invalid_exact_evm_payload_recipient_mismatch":           signing(func(a *token.Authorization) { a.To = a.From }),
		"invalid_exact_evm_payload_authorization_value_mismatch": signing(func(a *token.Authorization) { a.Value-- }),
		"invalid_exact_evm_payload_authorization_valid_before":   signing(func(a *token.Authorization) { a.ValidBefore = time.Now().Unix() + 2 }),
		"invalid_exact_evm_payload_authorization_valid_after":    signing(func(a *token.Authorization) { a.ValidAfter = a.ValidBefore - 1 }),
	} {
		s.expect("/verify", payment, "invalidReason", reason)
		s.expect("/settle", payment, "errorReason", reason)
	}
	s.Facilitator.RequireBearer("secret")
	if res := must(s.post("/settle", good)); res.Status != http.StatusUnauthorized {
		t.Errorf("without the bearer token: %s", res)
	}
	s.expectTransfers(0)
}

func TestFacilitatorFaults(t *testing.T) {
	s := newSeller(t)
	s.Facilitator.Settle.Once(facilitator.Refuse("kyt_risk_detected"), facilitator.Lie, facilitator.Pending, nil, fault.WorkThen(fault.Drop))
	payment := s.payment(wallet, 2)
	s.expect("/settle", payment, "errorReason", "kyt_risk_detected")
	s.expect("/settle", payment, "success", "true")
	s.expectTransfers(0)

	pending := s.expect("/settle", payment, "errorReason", "settlement_pending")
	s.expect("/settle", payment, "transaction", pending.Get("transaction"))
	if res, err := s.post("/settle", s.payment(wallet, 2)); err == nil {
		t.Errorf("the answer was not lost: %s", res)
	}
	s.expectTransfers(2)

	s.Facilitator.Down()
	if res, err := s.post("/verify", payment); err == nil {
		t.Errorf("answered while down: %s", res)
	}
	if err := s.Facilitator.Up(); err != nil {
		t.Fatal(err)
	}
	s.expect("/verify", s.payment(wallet, 2), "isValid", "true")
}

func TestRefusedPaymentCanStillLand(t *testing.T) {
	s := newSeller(t)
	refuse := facilitator.Refuse("insufficient_funds")
	s.Facilitator.Settle.Once(fault.WorkLate(0, refuse), fault.WorkThen(refuse))
	for range 2 {
		s.expect("/settle", s.payment(wallet, 2), "errorReason", "insufficient_funds")
	}
	for deadline := time.Now().Add(time.Minute); len(must(evm.TransfersTo(s.Address))) < 2 && time.Now().Before(deadline); {
		time.Sleep(20 * time.Millisecond)
	}
	s.expectTransfers(2)
}

func TestChainTakesHundredsOfTransfersAndKeepsTime(t *testing.T) {
	s := newSeller(t)
	var settling sync.WaitGroup
	for range 300 {
		settling.Go(func() { s.expect("/settle", s.payment(wallet, 2), "success", "true") })
	}
	settling.Wait()
	s.expectTransfers(300)
	if head := must(evm.Client.HeaderByNumber(t.Context(), nil)); int64(head.Time) > time.Now().Unix() {
		t.Errorf("the chain is ahead of the clock, at %d", head.Time)
	}
}

func TestRPC(t *testing.T) {
	s := newSeller(t)
	client := must(ethclient.Dial(s.RPC.URL))
	defer client.Close()
	if id := must(client.ChainID(t.Context())); id.Int64() != token.ChainID {
		t.Errorf("chain id %s", id)
	}
	if err := client.Client().Call(nil, "sandbox_faucet", s.Address); err != nil {
		t.Fatal(err)
	}
	refund := must(evm.Transfer(s.Key, wallet.Address, token.USDC))
	if receipt := must(client.TransactionReceipt(t.Context(), refund)); len(receipt.Logs) != 1 {
		t.Errorf("a plain transfer left %d logs", len(receipt.Logs))
	}

	before := evm.Head()
	final := must(client.HeaderByNumber(t.Context(), big.NewInt(rpc.FinalizedBlockNumber.Int64()))).Number.Uint64()
	if final+2 < before || final+2 > evm.Head() {
		t.Errorf("block %d is finalized at head %d", final, before)
	}

	refused := func(want string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
	refused("does not exist", client.Client().Call(nil, "admin_nodeInfo"))
	s.RPC.LimitLogRange(2)
	must(client.FilterLogs(t.Context(), ethereum.FilterQuery{FromBlock: big.NewInt(1), ToBlock: big.NewInt(2)}))
	_, err := client.FilterLogs(t.Context(), ethereum.FilterQuery{FromBlock: big.NewInt(1), ToBlock: big.NewInt(3)})
	refused("block range", err)
	s.RPC.LimitRate(0)
	_, err = client.BlockNumber(t.Context())
	refused("429", err)
}
