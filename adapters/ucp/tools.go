package ucp

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/jsonvalue"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/wire"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/rpcanswer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/checkout"
)

// toolParts holds the schemas of the tools' arguments. They are written out in each tool's own,
// since many clients do not follow references.
//
//go:embed tools.json
var toolParts []byte

type toolSchema struct {
	Type       string                    `json:"type"`
	Properties map[string]jsontext.Value `json:"properties"`
	Required   []string                  `json:"required"`
}

// toolArguments names, for each tool, its arguments and their schemas among toolParts.
var toolArguments = map[string][][2]string{
	"create_checkout":   {{"meta", "meta"}, {"checkout", "cart"}},
	"get_checkout":      {{"meta", "meta"}, {"id", "id"}},
	"update_checkout":   {{"meta", "meta"}, {"id", "id"}, {"checkout", "cart"}},
	"complete_checkout": {{"meta", "keyed_meta"}, {"id", "id"}, {"checkout", "payment"}},
	"cancel_checkout":   {{"meta", "keyed_meta"}, {"id", "id"}},
}

// registerTools makes each operation a capability, which the MCP channel lists like any other.
func (a *Adapter) registerTools() error {
	var parts map[string]jsontext.Value
	if err := json.Unmarshal(toolParts, &parts); err != nil {
		return err
	}
	for _, op := range operations {
		input := toolSchema{Type: "object", Properties: map[string]jsontext.Value{}}
		for _, argument := range toolArguments[op.tool] {
			input.Properties[argument[0]], input.Required = parts[argument[1]], append(input.Required, argument[0])
		}
		t := tool{a, op}
		err := a.pipeline.Register(&pipeline.Capability{
			ID: op.tool, Description: op.description, Source: "checkout", Input: checkout.Encode(input), Expose: []string{checkout.MCP},
			Prices: a.checkout.ToolPrices, Payments: a.checkout.ToolPayments, Guards: []pipeline.Guard{t}, Executor: t,
			Timeout: a.checkout.LongestCall(), MaxBody: checkout.MaxBody,
			// A result holds the buyer's address. The checkout keeps it, for as long as the session.
			KeepResults: -1, Repeatable: true,
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// tool is an operation over MCP. Its price, if any, buys the call and never the order.
type tool struct {
	*Adapter
	op operation
}

// toolCall is a call that is fit to run.
type toolCall struct {
	who  *agent
	id   string
	body []byte
	act  step
}

func (t tool) read(req *pipeline.Request, purchaseKey string) (*toolCall, *pipeline.Problem) {
	var args struct {
		Meta struct {
			Agent struct {
				Profile string `json:"profile"`
			} `json:"ucp-agent"`
			Key string `json:"idempotency-key"`
		} `json:"meta"`
		ID       string         `json:"id"`
		Checkout jsontext.Value `json:"checkout"`
	}
	if err := wire.Unmarshal("the input", jsonvalue.Append(nil, req.Input.Fields), &args); err != nil {
		return nil, checkout.InvalidRequest(err)
	}
	who, problem := t.identify(req.Caller, req.Channel, args.Meta.Agent.Profile)
	if problem != nil {
		return nil, problem
	}
	if problem := who.admit(t.op, args.ID, cmp.Or(args.Meta.Key, purchaseKey), args.Checkout); problem != nil {
		return nil, problem
	}
	act, problem := t.op.read(who, args.Checkout)
	return &toolCall{who, args.ID, args.Checkout, act}, problem
}

// Admit implements pipeline.Guard, so that nobody pays for a call that is bound to be refused.
func (t tool) Admit(req *pipeline.Request) *pipeline.Problem {
	if req.Input.Problem != nil || req.Capability.Schema().Validate(req.Input.Fields) != nil {
		return nil // the pipeline says what is wrong, or answers a probe with the price
	}
	call, problem := t.read(req, "")
	if problem == nil && req.Capability.Free() {
		problem = t.rationStranger(call.who, t.op)
	}
	var found checkout.Answer
	if problem == nil && !t.op.creates() {
		found, problem = t.checkout.Get(&call.who.call, call.id)
	}
	if problem == nil && t.op.completes() {
		token, _ := parseToken(call.body) // it has been read once
		problem = found.Session.CheckToken(token)
	}
	if problem == nil {
		return nil
	}
	return inOwnWords(*problem)
}

// The JSON-RPC codes of UCP's protocol errors.
const generalError, discoveryError = -32000, -32001

func inOwnWords(p pipeline.Problem) *pipeline.Problem {
	status, body := presentProblem(&p)
	own := &rpcanswer.Answer{Body: body}
	switch {
	case slices.Contains([]pipeline.Code{"invalid_profile_url", "profile_unreachable", "profile_malformed", "version_unsupported"}, p.Code):
		own.Code = discoveryError
	case p.Code == pipeline.InputInvalid:
		return &p // as for any tool, so that a model can mend its arguments
	case status != http.StatusOK:
		own.Code = generalError
	}
	p.Cause = own
	return &p
}

// Execute implements pipeline.Executor.
func (t tool) Execute(_ context.Context, run *pipeline.Run, w http.ResponseWriter) error {
	if run.Request.Caller == nil {
		return fmt.Errorf("%w: only the buyer's own retry has the arguments", pipeline.ErrNotSent)
	}
	purchaseKey := "" // makes every run for one payment the same request
	if run.Transaction != nil {
		purchaseKey = run.Transaction.Execution.Key
	}
	var answer checkout.Answer
	call, problem := t.read(run.Request, purchaseKey)
	if problem == nil {
		answer, problem = call.act(t.checkout, &call.who.call, call.id)
	}
	if problem != nil {
		writeProblem(w, problem)
	} else {
		checkout.WriteJSON(w, http.StatusOK, checkout.Encode(t.present(call.who, answer)))
	}
	return nil
}
