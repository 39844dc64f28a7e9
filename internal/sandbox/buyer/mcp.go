package buyer

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// NewMCP makes a JSON-RPC request, with id 1, to an MCP endpoint.
func NewMCP(url, method, params string) Request {
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, cmp.Or(params, "{}"))
	return NewRequest(http.MethodPost, url, body).
		WithHeader("Accept", "application/json, text/event-stream").
		WithHeader("Mcp-Protocol-Version", "2025-11-25")
}

// NewToolCall makes a tools/call. The arguments are sent as they are written.
func NewToolCall(url, tool, arguments string) Request {
	return NewMCP(url, "tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, tool, cmp.Or(arguments, "{}")))
}

// WithMeta returns a copy of an MCP request with a key set in its _meta.
func (r Request) WithMeta(key string, value any) Request {
	meta := map[string]JSON{}
	_ = json.Unmarshal(JSON(r.Body).At("params._meta"), &meta) // there may be none yet
	meta[key] = toJSON(value)
	r.Body = JSON(r.Body).Set("params._meta", meta)
	return r
}

// WithMetaProof returns a copy of an MCP request that carries a proof in its _meta.
func (r Request) WithMetaProof(proof Proof) Request {
	if strings.HasSuffix(proof.Header, "Authorization") {
		return r.WithMeta("org.paymentauth/credential", proof.JSON)
	}
	return r.WithMeta("x402/payment", proof.JSON)
}

// BuyTool sends a tools/call and, if it is challenged, pays once. It returns the answer's Unwrapped form.
func (r Request) BuyTool(ctx context.Context, pay Method) (*Response, error) {
	res, err := r.Send(ctx)
	if err != nil {
		return nil, err
	}
	if res = res.Unwrapped(); res.Status != http.StatusPaymentRequired {
		return res, nil
	}
	proof, err := pay(res)
	if err != nil {
		return nil, err
	}
	if res, err = r.WithMetaProof(proof).Send(ctx); err != nil {
		return nil, err
	}
	return res.Unwrapped(), nil
}

// Unwrapped restates the answer to a tools/call as the HTTP channel would give
// it, from the JSON-RPC body alone: the first text block is the body, and _meta
// gives the status, challenges and receipts. Any Method can pay the result.
func (r *Response) Unwrapped() *Response {
	result := r.Body.At("result")
	if result == nil {
		if problem := r.Body.At("error.data"); problem.Get("code") != "" {
			return &Response{Status: r.Status, Header: r.Header, Body: problem}
		}
		return r
	}
	meta := result.At("_meta")
	problem := meta.Member("agent-commerce/problem")
	u := &Response{Header: http.Header{}, Body: JSON(result.Get("content.0.text"))}
	u.Status, _ = strconv.Atoi(cmp.Or(problem.Get("status"), meta.Get("agent-commerce/status"), "200"))

	set := func(header, value string) {
		if value != "" {
			u.Header.Add(header, value)
		}
	}
	set("Retry-After", problem.Get("retryAfter"))
	set("Agent-Receipt", meta.Get("agent-commerce/receipt"))
	set("Idempotent-Replayed", meta.Get("agent-commerce/replayed"))
	set("Payment-Required", base64.StdEncoding.EncodeToString(meta.Member("x402/error")))
	set("Payment-Response", base64.StdEncoding.EncodeToString(meta.Member("x402/payment-response")))
	set("Payment-Receipt", base64.RawURLEncoding.EncodeToString(meta.Member("org.paymentauth/receipt")))
	_ = json.Unmarshal(meta.Member("org.paymentauth/payment-required").At("challenges"), &u.metaChallenges) // there may be none
	return u
}
