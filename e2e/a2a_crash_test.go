package e2e

import (
	"context"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

func TestA2ACrashUnderLoadLosesNoPayment(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	ledger := newCrashLedger(t, bed)
	bed.Start(strings.Replace(crashShop("sqlite {$JOURNAL}"), "timeout 2s", "timeout 2s\nexpose a2a", 1))

	stop := ledger.employ(12, func(ctx context.Context, order *crashOrder, wallet buyer.Wallet) {
		pursueTask(ctx, a2aAgent{bed, t, bed.URL + "/a2a"}, order, wallet)
	})
	for range crashKills(t) {
		time.Sleep(100*time.Millisecond + rand.N(time.Second))
		bed.Kill()
		bed.Restart()
	}
	stop()
	ledger.audit(bed.Caddy)
}

// pursueTask pays whenever its task challenges it, on either rail. Otherwise it polls the task, or
// repeats its last payment.
func pursueTask(ctx context.Context, a a2aAgent, order *crashOrder, wallet buyer.Wallet) {
	skill := "work"
	if order.upfront {
		skill = "order"
	}
	next := buyer.NewSkillCall(a.url, skill, order.body)
	var task string
	var payment buyer.Request
	for ; ctx.Err() == nil; time.Sleep(rand.N(200 * time.Millisecond)) {
		res, err := next.Send(a.t.Context())
		if order.served = err == nil && a2aState(res) == "COMPLETED"; order.served {
			if got := res.Task().Get("artifacts.0.parts.0.text"); got != order.body {
				a.t.Errorf("%s was served %s", order.body, res.Body)
			}
			return
		}
		switch {
		case err == nil && res.UnwrappedTask().Challenged():
			proof, err := []buyer.Method{wallet.X402, wallet.MPP}[rand.N(2)](res.UnwrappedTask())
			if err != nil {
				a.t.Errorf("paying %s: %v", res, err)
				return
			}
			order.nonces = append(order.nonces, proof.Signed().Authorization.Nonce)
			task = res.Task().Get("id")
			payment = buyer.NewTaskMessage(a.url, task).WithMessageProof(proof)
			next = payment
		case task == "":
		case order.habit == crashGivesUp:
			return
		default:
			next = []buyer.Request{payment, a.about("GetTask", task), buyer.NewTaskMessage(a.url, task)}[rand.N(3)]
		}
	}
}
