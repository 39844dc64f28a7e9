package acp

import (
	"fmt"
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/checkout"
)

const (
	maxKeyLength   = 255
	completionPath = sessionsPath + "/{id}/complete"
)

// operation is one of the five.
type operation struct {
	method, path string
	success      int
	run          func(call *checkout.Call, id string, body []byte) (checkout.Answer, *pipeline.Problem)
}

func (a *Adapter) operations() []operation {
	const session = sessionsPath + "/{id}"
	return []operation{
		{http.MethodPost, sessionsPath, http.StatusCreated, a.create},
		{http.MethodGet, session, http.StatusOK, a.get},
		{http.MethodPost, session, http.StatusOK, a.update},
		{http.MethodPost, completionPath, http.StatusOK, a.complete},
		{http.MethodPost, session + "/cancel", http.StatusOK, a.cancel},
	}
}

// failure is ACP's Error, for when there is no session to answer with.
type failure struct {
	Type              string   `json:"type"`
	Code              string   `json:"code"`
	Message           string   `json:"message"`
	SupportedVersions []string `json:"supported_versions,omitempty"`

	status int
}

func refuse(status int, code, message string) *failure {
	return &failure{Type: "invalid_request", Code: code, Message: message, status: status}
}

func failureOf(h http.Header, p *pipeline.Problem) *failure {
	p.AskToWait(h)
	f := refuse(p.Status, string(p.Code), p.Detail)
	switch {
	case p.Code == pipeline.IdempotencyConflict:
		f.status = http.StatusUnprocessableEntity
	case p.Code == pipeline.PaymentInFlight:
		f.Code = "idempotency_in_flight"
	case p.Status == http.StatusServiceUnavailable:
		f.Type = "service_unavailable"
	case p.Status >= http.StatusInternalServerError:
		f.Type = "processing_error"
	}
	return f
}

func (a *Adapter) serve(w http.ResponseWriter, caller *pipeline.Caller, op operation) {
	h := w.Header()
	for _, name := range []string{"Idempotency-Key", "Request-Id"} {
		if value := caller.HTTP.Header.Get(name); value != "" && len(value) <= maxKeyLength {
			h.Set(name, value)
		}
	}
	answer, f := a.perform(w, caller, op)
	if answer.Session != nil && answer.Session.Transaction != "" {
		h.Set(pipeline.ReceiptHeader, answer.Session.Transaction)
	}
	if f != nil {
		checkout.WriteJSON(w, f.status, checkout.Encode(f))
		return
	}
	if answer.Replayed {
		h.Set(pipeline.ReplayedHeader, "true")
	}
	checkout.WriteJSON(w, op.success, checkout.Encode(a.present(answer.Session)))
}

func (a *Adapter) perform(w http.ResponseWriter, caller *pipeline.Caller, op operation) (answer checkout.Answer, f *failure) {
	r, id := caller.HTTP, caller.Parameters["id"]
	call := &checkout.Call{Caller: caller, Channel: checkout.ACP, Client: a.authenticate(r), Platform: true}
	if call.Client.Owner == "" {
		if problem := a.checkout.WrongToken(caller); problem != nil {
			return answer, failureOf(w.Header(), problem)
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		return answer, refuse(http.StatusUnauthorized, "unauthorized", "Send the bearer token that the merchant gave you.")
	}
	if problem := a.checkout.Admit(call, op.path == completionPath); problem != nil {
		return answer, failureOf(w.Header(), problem)
	}
	if f := checkVersion(r); f != nil {
		return answer, f
	}
	var body []byte
	var problem *pipeline.Problem
	if r.Method == http.MethodPost {
		key := r.Header.Get("Idempotency-Key")
		if key == "" || len(key) > maxKeyLength {
			return answer, refuse(http.StatusBadRequest, "idempotency_key_required", fmt.Sprintf("Send an Idempotency-Key header of at most %d characters.", maxKeyLength))
		}
		call.Key = fmt.Sprintf("%s %q %s", op.path, id, key)
		body, call.Digest, problem = readBody(w, caller)
	}
	if problem == nil {
		answer, problem = op.run(call, id, body)
	}
	switch {
	case problem != nil:
		return answer, failureOf(w.Header(), problem)
	case answer.Refused: // not 409, which in ACP asks for a retry
		return answer, refuse(http.StatusMethodNotAllowed, "invalid_state", fmt.Sprintf("The checkout session is %s, and cannot be changed.", answer.Session.State))
	case r.Method == http.MethodPost && answer.Session.State == checkout.Completing: // a 200 would be final, and promise an order
		return answer, failureOf(w.Header(), pipeline.NewProblem(pipeline.PaymentInFlight, "The checkout is still being completed. Send the same request again: it will not be charged twice."))
	}
	return answer, nil
}

func (a *Adapter) authenticate(r *http.Request) (client checkout.Client) {
	presented := checkout.BearerToken(r)
	for name, platform := range a.platforms {
		for _, token := range platform.tokens {
			if token.Matches(presented) {
				client = checkout.Client{Adapter: checkout.ACP, Owner: "platform " + name}
				if platform.webhookURL != nil {
					client.Webhook = name
				}
			}
		}
	}
	return client
}

func checkVersion(r *http.Request) *failure {
	code := "unsupported_api_version"
	switch r.Header.Get("Api-Version") {
	case version:
		return nil
	case "":
		code = "missing_api_version"
	}
	f := refuse(http.StatusBadRequest, code, "Send the header API-Version: "+version+".")
	f.SupportedVersions = []string{version}
	return f
}

// readBody also returns a digest that is equal for equal JSON values, however they are spelled.
func readBody(w http.ResponseWriter, caller *pipeline.Caller) (body, digest []byte, problem *pipeline.Problem) {
	if body, problem = caller.ReadBody(w, checkout.MaxBody); problem != nil {
		return nil, nil, problem
	}
	if len(body) == 0 {
		body = []byte("{}")
	}
	input := pipeline.JSONInput(body)
	return body, input.Digest(), input.Problem
}

func serveDiscovery(w http.ResponseWriter, caller *pipeline.Caller) {
	var d struct {
		Protocol struct {
			Name              string   `json:"name"`
			Version           string   `json:"version"`
			SupportedVersions []string `json:"supported_versions"`
		} `json:"protocol"`
		BaseURL      string   `json:"api_base_url"`
		Transports   []string `json:"transports"`
		Capabilities struct {
			Services   []string    `json:"services"`
			Extensions []extension `json:"extensions"`
		} `json:"capabilities"`
	}
	d.Protocol.Name, d.Protocol.Version, d.Protocol.SupportedVersions = checkout.ACP, version, []string{version}
	d.BaseURL, d.Transports = caller.BaseURL, []string{"rest"}
	d.Capabilities.Services, d.Capabilities.Extensions = []string{"checkout"}, extensions
	w.Header().Set("Cache-Control", "public, max-age=3600")
	w.Header().Set("Access-Control-Allow-Origin", "*")
	checkout.WriteJSON(w, http.StatusOK, checkout.Encode(d))
}
