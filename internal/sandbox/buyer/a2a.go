package buyer

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// NewA2A makes a JSON-RPC request to an A2A 1.0 agent.
func NewA2A(url, method, params string) Request {
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params)
	return NewRequest(http.MethodPost, url, body).WithHeader("A2A-Version", "1.0")
}

// NewSkillCall makes the message that begins a task. The input is sent as it is written.
func NewSkillCall(url, skill, input string) Request {
	return newMessage(url, fmt.Sprintf(`"parts":[{"data":{"resource":%q,"input":%s}}]`, skill, input))
}

// NewTaskMessage makes a further message for a task.
func NewTaskMessage(url, taskID string) Request {
	return newMessage(url, fmt.Sprintf(`"taskId":%q,"parts":[{"text":"Here you are."}]`, taskID))
}

func newMessage(url, members string) Request {
	return NewA2A(url, "SendMessage", fmt.Sprintf(`{"message":{"messageId":%q,"role":"ROLE_USER",%s}}`, rand.Text(), members))
}

// WithMessageMeta returns a copy of an A2A message with a key set in its metadata.
func (r Request) WithMessageMeta(key string, value any) Request {
	meta := map[string]JSON{}
	_ = json.Unmarshal(JSON(r.Body).At("params.message.metadata"), &meta) // there may be none yet
	meta[key] = toJSON(value)
	r.Body = JSON(r.Body).Set("params.message.metadata", meta)
	return r
}

// WithMessageProof returns a copy of an A2A message that carries a proof in its metadata.
func (r Request) WithMessageProof(proof Proof) Request {
	switch {
	case proof.Header == creditHeader:
		return r.WithMessageMeta("agent-commerce/credit", proof.JSON)
	case strings.HasSuffix(proof.Header, "Authorization"):
		return r.WithMessageMeta("org.paymentauth/credential", proof.JSON)
	}
	return r.WithMessageMeta("x402.payment.status", "payment-submitted").WithMessageMeta("x402.payment.payload", proof.JSON)
}

// Task returns the task in an A2A answer, or nil.
func (r *Response) Task() JSON {
	if result := r.Body.At("result"); result.At("status") != nil {
		return result
	}
	return r.Body.At("result.task")
}

// TaskMeta returns a key of the metadata in the task's status.
func (r *Response) TaskMeta(key string) JSON {
	return r.Task().At("status.message.metadata").Member(key)
}

// UnwrappedTask is Unwrapped for an A2A answer: the body is the problem, or the artifact's data.
func (r *Response) UnwrappedTask() *Response {
	if r.Task() == nil {
		return r
	}
	meta := r.Task().At("status.message.metadata")
	problem := meta.Member("agent-commerce/problem")
	u := &Response{Header: http.Header{}, Body: problem}
	if problem == nil {
		u.Body = r.Task().At("artifacts.0.parts.0.data")
	}
	u.Status, _ = strconv.Atoi(cmp.Or(problem.Get("status"), meta.Get("agent-commerce/status"), "200"))
	for header, value := range map[string]string{
		"Retry-After":         problem.Get("retryAfter"),
		"Agent-Receipt":       meta.Get("agent-commerce/receipt"),
		"Idempotent-Replayed": meta.Get("agent-commerce/replayed"),
		"Payment-Required":    base64.StdEncoding.EncodeToString(meta.Member("x402.payment.required")),
	} {
		if value != "" {
			u.Header.Set(header, value)
		}
	}
	_ = json.Unmarshal(meta.Member("org.paymentauth/payment-required").At("challenges"), &u.metaChallenges) // there may be none
	return u
}
