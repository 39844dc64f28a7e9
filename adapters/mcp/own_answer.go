package mcp

import (
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// OwnAnswer is a Cause that restates a Guard's problem in the words of a
// protocol that is built on MCP.
type OwnAnswer struct {
	// Code is the JSON-RPC error's, whose data is then Body. If it is zero, Body is the tool's result.
	Code int64
	Body []byte
}

func (a *OwnAnswer) Error() string { return string(a.Body) }

func (c *call) answerOwn(own *OwnAnswer) error {
	if own.Code != 0 {
		return respond(c.w, http.StatusOK, c.message.id, "error", encode(jsonrpc.Error{Code: own.Code, Message: c.out.Problem.Detail, Data: own.Body}))
	}
	result := &pipeline.Result{Status: http.StatusOK, Header: http.Header{"Content-Type": {pipeline.JSONBody}}, Body: own.Body}
	return c.answer(present(result, ""))
}
