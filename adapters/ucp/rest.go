package ucp

import (
	"net/http"
	"strconv"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/checkout"
)

func (a *Adapter) serveREST(w http.ResponseWriter, caller *pipeline.Caller, op operation) {
	who, answer, problem := a.performREST(w, caller, op)
	if problem != nil {
		writeProblem(w, problem)
		return
	}
	status, body := http.StatusOK, checkout.Encode(a.present(who, answer))
	if op.creates() {
		status = http.StatusCreated
	}
	h := w.Header()
	if answer.Replayed {
		h.Set(pipeline.ReplayedHeader, "true")
	}
	if answer.Session.Transaction != "" { // an answer about money is one that the platform may need to prove
		h.Set(pipeline.ReceiptHeader, answer.Session.Transaction)
		h.Set("Content-Type", pipeline.JSONBody)
		h.Set("Cache-Control", "no-store, no-transform") // compression would falsify the digest
		if err := a.sign(signable{derived: map[string]string{"@status": strconv.Itoa(status)}, header: h, body: body}); err != nil {
			a.pipeline.Logger().Error("signing a checkout", zap.Error(err))
		}
	}
	checkout.WriteJSON(w, status, body)
}

func (a *Adapter) performREST(w http.ResponseWriter, caller *pipeline.Caller, op operation) (who *agent, answer checkout.Answer, problem *pipeline.Problem) {
	id, key := caller.Parameters["id"], caller.HTTP.Header.Get("Idempotency-Key")
	if who, problem = a.identifyREST(w, caller); problem != nil {
		return nil, answer, problem
	}
	if problem := a.checkout.Admit(&who.call, op.completes()); problem != nil {
		return nil, answer, problem
	}
	if key == "" && op.method != http.MethodGet {
		return nil, answer, refuse(http.StatusBadRequest, "idempotency_key_required", "Send an Idempotency-Key header, such as a UUID.")
	}
	if problem := who.admit(op, id, key, caller.Body); problem != nil {
		return nil, answer, problem
	}
	act, problem := op.read(who, caller.Body)
	if problem == nil {
		problem = a.rationStranger(who, op)
	}
	if problem == nil {
		answer, problem = act(a.checkout, &who.call, id)
	}
	return who, answer, problem
}

func (a *Adapter) identifyREST(w http.ResponseWriter, caller *pipeline.Caller) (_ *agent, problem *pipeline.Problem) {
	r := caller.HTTP
	if id := r.Header.Get("Request-Id"); id != "" && len(id) <= maxKeyLength {
		w.Header().Set("Request-Id", id)
	}
	if caller.Body, problem = caller.ReadBody(w, checkout.MaxBody); problem != nil {
		return nil, problem
	}
	return a.identify(caller, checkout.UCP, member[string](r.Header, "Ucp-Agent", "profile"))
}

// serveOrder needs proof, because a shop's order numbers can be guessed.
func (a *Adapter) serveOrder(w http.ResponseWriter, caller *pipeline.Caller) {
	var order *checkout.Order
	who, problem := a.identifyREST(w, caller)
	if problem == nil {
		problem = a.checkout.Admit(&who.call, false)
	}
	switch {
	case problem != nil:
	case !who.proven:
		problem = proofRequired()
	case !who.has(orderCapability):
		problem = incompatible(orderCapability)
	default:
		order, problem = a.checkout.GetOrder(&who.call, caller.Parameters["id"])
	}
	if problem != nil {
		writeProblem(w, problem)
		return
	}
	checkout.WriteJSON(w, http.StatusOK, checkout.Encode(presentOrder(order)))
}

func writeProblem(w http.ResponseWriter, p *pipeline.Problem) {
	p.AskToWait(w.Header())
	status, body := presentProblem(p)
	checkout.WriteJSON(w, status, body)
}

// presentProblem returns a protocol error or, with status 200, a business outcome that has no checkout to go in.
func presentProblem(p *pipeline.Problem) (status int, body []byte) {
	if p.Status == http.StatusOK || p.Code == pipeline.NotFound {
		return http.StatusOK, checkout.Encode(struct {
			UCP      metadata  `json:"ucp"`
			Messages []message `json:"messages"`
		}{metadata{Version: version, Status: "error"}, []message{{Type: "error", Code: string(p.Code), Content: p.Detail, Severity: "unrecoverable"}}})
	}
	return p.Status, checkout.Encode(struct {
		Code    pipeline.Code `json:"code"`
		Content string        `json:"content"`
	}{p.Code, p.Detail})
}
