package ap2

import (
	"context"
	"encoding/hex"
	"errors"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

const ledgerKind = "ap2-ledger"

// usage is what purchases have taken of a recurring mandate.
type usage struct {
	Count int          `json:"count"`
	Spent money.Amount `json:"spent"`
	Last  time.Time    `json:"last,omitzero"`
}

func (u *usage) add(more usage) {
	u.Count, u.Spent = u.Count+more.Count, u.Spent+more.Spent
	if more.Last.After(u.Last) {
		u.Last = more.Last
	}
}

// ledger is a recurring mandate's record. It is written with each reservation, so of two purchases
// that both read it, only one is reserved.
type ledger struct {
	Settled usage `json:"settled"`
	// Pending are the purchases that were not yet settled when last seen, by their checkout's id.
	Pending map[string]pendingUse `json:"pending"`

	doc *journal.Document
}

// pendingUse is a purchase's usage, and the subject by which its transaction names these mandates.
type pendingUse struct {
	Usage   usage  `json:"usage"`
	Subject string `json:"subject"`
}

// openLedger reads a mandate's ledger, and what counts against it: every purchase that is not known to be unpaid.
func (a *Authorizer) openLedger(ctx context.Context, key []byte) (l *ledger, used usage, err error) {
	l = &ledger{Pending: map[string]pendingUse{}}
	scope, id := a.pipeline.Scope(), hex.EncodeToString(key)
	if l.doc, err = a.pipeline.Journal().Document(ctx, scope, ledgerKind, id); errors.Is(err, journal.ErrNotFound) {
		l.doc = &journal.Document{Scope: scope, Kind: ledgerKind, ID: id}
		return l, used, nil
	} else if err != nil {
		return nil, used, err
	}
	if err := json.Unmarshal(l.doc.Data, l); err != nil {
		return nil, used, err
	}
	for checkoutID, use := range l.Pending {
		switch tx, err := a.holder(ctx, a.hold("checkout", checkoutID)); {
		case err != nil:
			return nil, used, err
		case tx != nil && strings.HasPrefix(tx.Subject, subjectPrefix) && tx.Subject != use.Subject:
			delete(l.Pending, checkoutID) // it ended unpaid, and was tried again with other mandates
		case tx == nil, isPaidForGood(tx):
			l.Settled.add(use.Usage)
			delete(l.Pending, checkoutID)
		case !tx.Unpaid():
			used.add(use.Usage)
		case tx.CheckAt.IsZero(): // otherwise it is still watched, and counts again if it lands after all
			delete(l.Pending, checkoutID)
		}
	}
	used.add(l.Settled)
	return l, used, nil
}

// isPaidForGood leaves out an open purchase, whose debit can be undone, and a declined one, whose payment can pass to the next.
func isPaidForGood(tx *journal.Transaction) bool {
	return tx.Payment.Status == journal.Settled && !tx.Open() && tx.Payment.ReusableUntil.IsZero()
}

// enter returns the write that adds a purchase.
func (l *ledger) enter(p *purchase, expires time.Time) (journal.Effects, error) {
	l.Pending[p.checkout.ID] = pendingUse{usage{Count: 1, Spent: p.checkout.Terms.Price.Amount, Last: p.now}, subject(p)}
	data, err := json.Marshal(l)
	l.doc.Data = data
	// One token can hold several mandates, which share its ledger and may outlive this one.
	if until := l.doc.ExpiresAt; l.doc.Version == 0 || expires.IsZero() || !until.IsZero() && expires.After(until) {
		l.doc.ExpiresAt = expires
	}
	return journal.Effects{Documents: []*journal.Document{l.doc}}, err
}

// hold is the claim key by which a purchase uses something up.
func (a *Authorizer) hold(what, name string) []byte {
	return journal.Key("ap2", a.pipeline.Scope(), what, name)
}

// holder returns the transaction that last took a hold, or nil.
func (a *Authorizer) holder(ctx context.Context, key []byte) (tx *journal.Transaction, err error) {
	claim, err := a.pipeline.Journal().Claim(ctx, key)
	if err == nil {
		tx, err = a.pipeline.Journal().Transaction(ctx, claim.TransactionID)
	}
	if errors.Is(err, journal.ErrNotFound) {
		return nil, nil
	}
	return tx, err
}
