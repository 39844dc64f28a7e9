// Package rpcanswer lets a protocol that is built on MCP, such as UCP, word its own refusals
// without either adapter knowing the other.
package rpcanswer

// Answer is a pipeline.Problem's Cause, which the MCP adapter sends in place of the problem.
type Answer struct {
	// Code is the JSON-RPC error's, whose data is then Body. If it is zero, Body is the tool's result.
	Code int64
	Body []byte
}

func (a *Answer) Error() string { return string(a.Body) }
