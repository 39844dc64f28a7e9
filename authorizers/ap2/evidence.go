package ap2

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const evidenceKind = "ap2-evidence"

// evidence is a purchase's mandates as they were presented, which a dispute needs.
type evidence struct {
	Checkout string `json:"checkoutMandate"`
	Payment  string `json:"paymentMandate,omitzero"`
}

func (c chain) String() string {
	var links []string
	for _, t := range c {
		links = append(links, t.text)
	}
	return strings.Join(links, "~")
}

// keepEvidence adds the mandates to the reservation, under the transaction's subject.
func (a *Authorizer) keepEvidence(ctx context.Context, p *purchase, consent *pipeline.Consent) error {
	doc, err := a.pipeline.Journal().Document(ctx, a.pipeline.Scope(), evidenceKind, consent.Subject)
	if errors.Is(err, journal.ErrNotFound) { // else an earlier attempt to pay has written it
		doc = &journal.Document{Scope: a.pipeline.Scope(), Kind: evidenceKind, ID: consent.Subject}
	} else if err != nil {
		return err
	}
	doc.ExpiresAt = p.now.Add(time.Duration(a.KeepMandates))
	doc.Data, err = json.Marshal(evidence{p.checkouts.String(), p.payments.String()})
	consent.Effects.Documents = append(consent.Effects.Documents, doc)
	return err
}

// serveEvidence shows a receipt's mandates, once they are used up.
func (a *Authorizer) serveEvidence(w http.ResponseWriter, caller *pipeline.Caller) {
	ctx := caller.HTTP.Context()
	var doc *journal.Document
	tx, err := a.pipeline.Transaction(ctx, caller.Parameters["id"])
	if err == nil && !tx.Payment.SettledAt.IsZero() && tx.KeepsClaims() {
		doc, err = a.pipeline.Journal().Document(ctx, a.pipeline.Scope(), evidenceKind, tx.Subject)
	}
	switch {
	case err != nil && !errors.Is(err, journal.ErrNotFound):
		a.pipeline.Logger().Error("reading mandates", zap.Error(err))
		pipeline.NewProblem(pipeline.Unavailable, "Mandates cannot be read at the moment.").Write(w)
	case doc == nil:
		pipeline.NewProblem(pipeline.NotFound, "No mandates are kept for a paid receipt with that id.").Write(w)
	default:
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_, _ = w.Write(doc.Data) // fails only if the caller has left
	}
}
