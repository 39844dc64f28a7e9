package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// a2aStates are the states in which each code may leave a task.
var a2aStates = map[string][]string{
	"":                 {"COMPLETED", "FAILED"},
	"payment_required": {"INPUT_REQUIRED"}, "payment_invalid": {"INPUT_REQUIRED"}, "payment_refused": {"INPUT_REQUIRED"},
	"payment_unknown": {"WORKING"}, "backend_failed": {"FAILED"}, "backend_timeout": {"FAILED"},
}

// connectA2A pays on the task that was last challenged for the input. If there is none, the
// proof goes with the first message.
func connectA2A(bed *testbed.Bed) suiteClient {
	var tasks sync.Map
	return func(input string, proof *buyer.Proof) (suiteAnswer, error) {
		call := buyer.NewSkillCall(bed.URL+"/a2a", "lookup", input)
		if proof != nil {
			if id, ok := tasks.Load(input); ok {
				call = buyer.NewTaskMessage(call.URL, id.(string))
			}
			call = call.WithMessageProof(*proof)
		}
		res, err := call.Send(context.Background())
		if err != nil {
			return suiteAnswer{}, err
		}
		answer, err := readHTTPAnswer(res.UnwrappedTask())
		answer.Text = string(res.Body)
		if answer.Code == "payment_required" {
			tasks.Store(input, res.Task().Get("id"))
		}
		state := a2aState(res)
		if want, ok := a2aStates[answer.Code]; ok && !slices.Contains(want, state) || (state == "COMPLETED") != (answer.Code == "" && !answer.Declined) {
			return answer, fmt.Errorf("the task's state is wrong: %s", res)
		}
		return answer, err
	}
}
