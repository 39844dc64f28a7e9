package main

import (
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
)

// a2aShop has room for all of a run's tasks, since one address begins them before any is paid.
var a2aShop = shop("x402", "expose http a2a\nadapter a2a {\nmax_tasks 10000000\n}")

// asSkill makes a row's call an A2A message.
func asSkill(name string, r row) row {
	call := buyer.NewSkillCall("", name, query)
	r.path, r.body, r.header = "/a2a", string(call.Body), call.Header
	return r
}

// onTask pays a task by the x402 extension.
func onTask(w buyer.Wallet, call buyer.Request, challenge *buyer.Response) (buyer.Request, error) {
	task := challenge.Task()
	proof, err := w.SignX402(task.At("status.message.metadata").Member("x402.payment.required"))
	return buyer.NewTaskMessage(call.URL, task.Get("id")).WithMessageProof(proof), err
}
