// Package receipts serves a transaction's receipt to whoever holds its id.
package receipts

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/signing"
)

func init() { caddy.RegisterModule(Service{}) }

// Service is the receipt endpoint. Every site has it.
type Service struct {
	pipeline *pipeline.Pipeline
	keys     *signing.Keys
}

// CaddyModule implements caddy.Module.
func (Service) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.services.receipts", New: func() caddy.Module { return new(Service) }}
}

// Mount implements pipeline.Mounter.
func (s *Service) Mount(p *pipeline.Pipeline) error {
	s.pipeline, s.keys = p, signing.Of(p)
	const path = pipeline.WellKnown + "/receipts/{id}"
	return errors.Join(
		p.Handle(pipeline.Endpoint{Route: route.MustParse(http.MethodGet, path), Serve: s.serve(writePlain)}),
		p.Handle(pipeline.Endpoint{Route: route.MustParse(http.MethodGet, path+"/signed"), Serve: s.serve(s.writeSigned)}),
	)
}

func (s *Service) serve(write func(http.ResponseWriter, *journal.Transaction) error) func(http.ResponseWriter, *pipeline.Caller) {
	return func(w http.ResponseWriter, caller *pipeline.Caller) {
		w.Header().Set("Access-Control-Allow-Origin", "*")
		w.Header().Set("Cache-Control", "no-store")
		tx, err := s.pipeline.Transaction(caller.HTTP.Context(), caller.Parameters["id"])
		if err == nil {
			err = write(w, tx)
		}
		switch {
		case errors.Is(err, journal.ErrNotFound):
			pipeline.NewProblem(pipeline.NotFound, "This site has no receipt with that id.").Write(w)
		case err != nil:
			s.pipeline.Logger().Error("reading a receipt", zap.Error(err))
			pipeline.NewProblem(pipeline.Unavailable, "Receipts cannot be read at the moment.").Write(w)
		}
	}
}

func writePlain(w http.ResponseWriter, tx *journal.Transaction) error {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(tx.Receipt()) // fails only if the caller has left
	return nil
}
