// Package llama runs llama.cpp's server for a test, with a tiny model that it makes up.
package llama

import (
	"bytes"
	"net"
	"net/http"
	"os/exec"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/need"
)

// Start runs the server until the test ends, and returns its address once it is ready.
func Start(t *testing.T, bed *testbed.Bed) string {
	t.Helper()
	program := need.Program(t, "llama-server")
	addr := bed.FreeAddr()
	host, port, _ := net.SplitHostPort(addr)
	server := exec.CommandContext(t.Context(), program, "--model", bed.WriteFile("tiny.gguf", string(modelFile())),
		"--host", host, "--port", port, "--offline", "--threads", "1", "--parallel", "1", "--temp", "0",
		"--chat-template", "chatml", "--embeddings", "--pooling", "mean")
	var output bytes.Buffer
	server.Stdout = &output
	server.Stderr = &output
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	exited := make(chan struct{})
	go func() {
		_ = server.Wait() // it is killed when the test ends
		close(exited)
	}()
	t.Cleanup(func() { <-exited })

	bed.Eventually("llama-server to load its model", func() bool {
		select {
		case <-exited:
			t.Fatalf("llama-server has exited:\n%s", &output)
		default:
		}
		res, err := buyer.NewRequest(http.MethodGet, "http://"+addr+"/health", "").Send(t.Context())
		return err == nil && res.Status == http.StatusOK
	})
	return addr
}
