package e2e

import (
	"net/http"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// A client that sends its grant with every request must not run a skill by polling its task.
func TestA2AReadingATaskUsesNoGrant(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/jobs/7")
		w.WriteHeader(http.StatusAccepted)
	})
	bed.Start(testbed.Shop(`{$RAIL_X402}
		expose http a2a
		capability start {
			route POST /jobs
			price 0.08 USDC
			grant 1h
		}
		capability restart {
			route POST /jobs/{id}
			price granted
		}`))
	grant := bed.Buy(bed.Post("/jobs", `{}`), bed.Wallet.X402).Header.Get("Agent-Grant")
	agent := bed.URL + "/a2a"
	id := bed.Send(buyer.NewSkillCall(agent, "restart", `{"id":"7"}`)).Task().Get("id")

	if res := bed.Send(buyer.NewA2A(agent, "GetTask", `{"id":"`+id+`"}`).WithHeader("Agent-Grant", grant)); a2aState(res) != "AUTH_REQUIRED" {
		t.Errorf("reading the task got %s", res)
	}
	bed.ExpectTotals(1, 1)
	if res := bed.Send(buyer.NewTaskMessage(agent, id).WithHeader("Agent-Grant", grant)); a2aState(res) != "COMPLETED" {
		t.Errorf("a message with the grant got %s", res)
	}
	bed.ExpectTotals(2, 1)
}
