package llm

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/cors"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// modelList is the answer to GET …/models. It has OpenAI's members and Anthropic's, so either's clients can read it.
type modelList struct {
	Object string        `json:"object"`
	Data   []listedModel `json:"data"`

	HasMore bool   `json:"has_more"`
	FirstID string `json:"first_id"`
	LastID  string `json:"last_id"`
}

type listedModel struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`

	Type        string    `json:"type"`
	DisplayName string    `json:"display_name"`
	CreatedAt   time.Time `json:"created_at"`

	Pricing []listedRates `json:"pricing"`
}

// listedRates are for a million tokens, on one route.
type listedRates struct {
	Path  string `json:"path"`
	Rates rates  `json:",embed"`
}

// base returns what clients take as their base URL's path, such as /v1. A capability that they cannot call has none.
func (m *Meter) base() (path string, exists bool) {
	c := m.capability
	path, exists = strings.CutSuffix(c.Route.Path, m.api.path)
	return path, exists && c.Exposed("http") && len(c.Route.Parameters()) == 0
}

// Mount implements pipeline.Mounter. It lists the models of all the capabilities that share this one's base.
func (m *Meter) Mount(p *pipeline.Pipeline) error {
	base, exists := m.base()
	if !exists {
		return nil
	}
	models := listModels(p, base)
	list := encode(modelList{Object: "list", Data: models, FirstID: models[0].ID, LastID: models[len(models)-1].ID})
	anyOrigin, err := cors.New(nil, nil)
	if err != nil {
		return err
	}

	serve := func(w http.ResponseWriter, caller *pipeline.Caller) {
		anyOrigin.Allow(w.Header(), caller.HTTP)
		if name, named := caller.Parameters["model"]; named {
			serveModel(w, models, name)
		} else {
			writeJSON(w, list)
		}
	}
	for _, path := range []string{base + "/models", base + "/models/{model...}"} {
		// The merchant's own route wins, and so does the first of several meters.
		for _, endpoint := range []pipeline.Endpoint{
			{Route: route.MustParse(http.MethodGet, path), Serve: serve, Yields: true, Early: true},
			{Route: route.MustParse(http.MethodOptions, path), Serve: anyOrigin.Preflight, Yields: true, Early: true},
		} {
			if err := p.Handle(endpoint); err != nil {
				return err
			}
		}
	}
	return nil
}

func listModels(p *pipeline.Pipeline, base string) []listedModel {
	var models []listedModel
	for _, meter := range pipeline.Guests[*Meter](p) {
		if own, exists := meter.base(); !exists || own != base {
			continue
		}
		for _, model := range meter.models {
			i := indexOf(models, model.name)
			if i < 0 {
				i = len(models)
				models = append(models, listedModel{
					ID: model.name, Object: "model", OwnedBy: p.Config().Merchant,
					Type: "model", DisplayName: model.name, CreatedAt: time.Unix(0, 0).UTC(),
				})
			}
			for _, rates := range model.rates {
				models[i].Pricing = append(models[i].Pricing, listedRates{meter.capability.Route.Path, rates})
			}
		}
	}
	return models
}

func indexOf(models []listedModel, name string) int {
	return slices.IndexFunc(models, func(listed listedModel) bool { return listed.ID == name })
}

func serveModel(w http.ResponseWriter, models []listedModel, name string) {
	if i := indexOf(models, name); i >= 0 {
		writeJSON(w, encode(models[i]))
		return
	}
	problem := pipeline.NewProblem(pipeline.NotFound, "The model %.100q is not sold here.", name)
	problem.Cause = errUnlistedModel
	problem.Write(w, pipeline.Member{Name: "error", Value: encode(errorOf(problem))})
}

func writeJSON(w http.ResponseWriter, document []byte) {
	w.Header().Set("Content-Type", pipeline.JSONBody)
	_, _ = w.Write(document) // fails only if the caller has left
}
