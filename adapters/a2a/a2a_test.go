package a2a

import (
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func TestAnIPv6NetworkIsOneClient(t *testing.T) {
	same := func(a, b string) bool { return clientOf(&pipeline.Caller{IP: a}) == clientOf(&pipeline.Caller{IP: b}) }
	if !same("2001:db8:0:1::1", "2001:db8:0:2::2") || same("2001:db8:1::1", "2001:db8:2::1") || same("192.0.2.1", "192.0.2.2") {
		t.Error("clients are told apart wrongly")
	}
}

// FuzzOrder checks that whatever input a message yields can be kept in a task.
func FuzzOrder(f *testing.F) {
	f.Add(`{"params":{"message":{"parts":[{"text":"a"},{"data":{"resource":"r","input":{"n":1e9}}}],"metadata":{"k":1}}}}`)
	f.Add(`{"message":{"content":[{"data":{"data":{"resource":"r"}}},null]}}`)
	f.Fuzz(func(t *testing.T, body string) {
		var e envelope
		if e.read([]byte(body)) != nil {
			return
		}
		if o, err := e.order(); err == nil && len(encode(&task{Resource: o.resource, Input: o.input})) == 0 {
			t.Errorf("the task for %s cannot be written", body)
		}
	})
}
