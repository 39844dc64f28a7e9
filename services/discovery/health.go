package discovery

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const healthTimeout = 2 * time.Second

// health is ready when the journal answers a read and has space for a sale. It asks no
// provider, whose outage would take every node out of a load balancer at once.
func (s *Service) health(w http.ResponseWriter, caller *pipeline.Caller) {
	ctx, cancel := context.WithTimeout(caller.HTTP.Context(), healthTimeout)
	defer cancel()
	w.Header().Set("Access-Control-Allow-Origin", "*")
	switch err := s.pipeline.Journal().Health(ctx); {
	case errors.Is(err, journal.ErrFull):
		pipeline.NewProblem(pipeline.Unavailable, "The journal's disk is full.").Write(w)
		return
	case err != nil:
		pipeline.NewProblem(pipeline.Unavailable, "The journal does not answer.").Write(w)
		return
	}
	w.Header().Set("Content-Type", jsonType)
	w.Header().Set("Cache-Control", "no-store")
	_, _ = w.Write([]byte(`{"status":"ready"}`)) // fails only if the caller has left
}
