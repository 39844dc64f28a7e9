package http

import (
	_ "embed"
	"html/template"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/discovery"
)

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("page").Parse(pageSource))

// page explains a price to a person.
type page struct {
	Merchant, Name, Description, URL string
	Prices                           []money.Price
	// UpTo says that the prices are maxima, since the call is metered or the input gave none.
	UpTo  bool
	Test  bool
	Rails []string
	// Offers are what the rails say of themselves.
	Offers []*pipeline.PageSection
	Links  []link
}

type link struct{ Text, URL string }

// wantsPage reports whether a person has opened an unpaid URL in a browser. Some
// HTTP libraries ask for HTML first too, but do not call themselves Mozilla.
func wantsPage(req *pipeline.Request, problem *pipeline.Problem) bool {
	r := req.Caller.HTTP
	return problem.Code == pipeline.PaymentRequired && req.Rail == "" && r.Method == http.MethodGet &&
		strings.HasPrefix(r.Header.Get("Accept"), "text/html") && strings.HasPrefix(r.UserAgent(), "Mozilla/")
}

func (a *Adapter) writePage(w http.ResponseWriter, req *pipeline.Request) {
	c := req.Capability
	shown := page{
		Merchant: a.pipeline.Config().Merchant, Name: c.Name, Description: c.Description, URL: req.URL,
		Prices: req.Prices, UpTo: c.Metered || c.Pricer != nil && slices.Equal(req.Prices, c.Prices), Test: a.pipeline.Mode() == journal.Test, Rails: c.Rails(),
	}
	for _, name := range shown.Rails {
		if rail, ok := a.pipeline.Rail(name).(pipeline.PageDescriber); ok {
			if section := rail.DescribeOffer(req); section != nil {
				shown.Offers = append(shown.Offers, section)
			}
		}
	}
	for _, documents := range pipeline.Guests[*discovery.Service](a.pipeline) {
		for _, l := range []link{{"All prices", documents.Path("catalog")}, {"OpenAPI", documents.Path("openapi")}, {"Guide for agents", documents.Path("llms")}} {
			if l.URL != "" {
				shown.Links = append(shown.Links, link{l.Text, req.Caller.BaseURL + l.URL})
			}
		}
	}
	h := w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Cache-Control", "no-store")
	h.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:")
	w.WriteHeader(http.StatusPaymentRequired)
	_ = pageTemplate.Execute(w, shown) // fails only if the caller has left
}
