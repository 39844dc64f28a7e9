package backend

import (
	"net/http"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func TestBackgroundRequestsHaveTheServersPlaceholders(t *testing.T) {
	r, err := new(Backend).prepare(t.Context(), &pipeline.BackendRequest{Method: http.MethodPost, Path: "/orders"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	got := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer).ReplaceAll("{http.request.local.host} {http.request.duration}", "")
	if host, duration, _ := strings.Cut(got, " "); host != "127.0.0.1" || duration == "" {
		t.Errorf("got %q", got)
	}
}
