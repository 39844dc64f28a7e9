package credit

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// This file holds what an operator can do to a balance. Each action commits
// together with its entry in the balance's history.

const (
	entryKind  = "credit-entry"
	maxHistory = 10_000
	// maxGrant keeps the sum of all balances far from overflowing.
	maxGrant = 1_000_000 * money.Unit
)

// Entry records one action of an operator's.
type Entry struct {
	At time.Time `json:"at"`
	// Action is granted, revoked or repaid.
	Action string       `json:"action"`
	Amount money.Amount `json:"amount"`
	// Reference names the payment by which the merchant repaid credit.
	Reference string `json:"reference,omitzero"`
	Reason    string `json:"reason"`
	By        string `json:"by"`
}

// Balance reads one of this site's balances, or returns journal.ErrNotFound.
func (r *Rail) Balance(ctx context.Context, id string) (*journal.Balance, error) {
	balance, err := r.pipeline.Journal().Balance(ctx, id)
	if err == nil && balance.Site != r.pipeline.Config().Site {
		return nil, journal.ErrNotFound
	}
	return balance, err
}

// History returns what operators have done to a balance, oldest first.
func (r *Rail) History(ctx context.Context, b *journal.Balance) ([]Entry, error) {
	return History(ctx, r.pipeline.Journal(), b)
}

// History is the rail's History, for a reader that has only the journal.
func History(ctx context.Context, j *journal.Journal, b *journal.Balance) ([]Entry, error) {
	docs, err := j.Grouped(ctx, b.Site, entryKind, b.ID, maxHistory)
	entries := make([]Entry, len(docs))
	for i, doc := range docs {
		err = errors.Join(err, json.Unmarshal(doc.Data, &entries[i]))
	}
	slices.SortFunc(entries, func(a, b Entry) int { return a.At.Compare(b.At) })
	return entries, err
}

// Grant gives credit that no payment here has bought: to a balance or, if that
// is nil, to a new one, whose token is in the statement and nowhere else.
func (r *Rail) Grant(ctx context.Context, b *journal.Balance, credit money.Price, e Entry) (granted Statement, err error) {
	p := r.pipeline
	var docs []*journal.Document
	switch {
	case credit.Amount > maxGrant:
		return granted, fmt.Errorf("one grant is at most %s", maxGrant)
	case b == nil:
		if err := r.CanCharge(credit); err != nil {
			return granted, fmt.Errorf("the credit could pay for nothing: %w", err)
		}
		b = &journal.Balance{ID: journal.NewBalanceID(p.Now()), Site: p.Config().Site, Mode: p.Mode(), Currency: credit.Currency}
		docs = make([]*journal.Document, 1)
		if granted.Token, docs[0], err = r.mint(b.ID, b.Currency); err != nil {
			return granted, err
		}
	case b.Revoked:
		return granted, errors.New("the balance is revoked: grant a new one instead")
	case b.Currency != credit.Currency:
		return granted, fmt.Errorf("the balance is in %s, and nothing is converted", b.Currency)
	}
	e.Action, e.Amount = "granted", credit.Amount
	err = r.apply(ctx, b, journal.BalanceChange{Amount: credit.Amount}, e, docs...)
	granted.ID, granted.Balance, granted.Currency = b.ID, b.Amount, b.Currency
	return granted, err
}

// Revoke ends every token of a balance, at once and on every node. What is left
// stays on record, and can be refunded.
func (r *Rail) Revoke(ctx context.Context, b *journal.Balance, e Entry) error {
	if b.Revoked {
		return errors.New("the balance is already revoked")
	}
	e.Action = "revoked"
	return r.apply(ctx, b, journal.BalanceChange{Revoke: true}, e)
}

// Repay takes e.Amount out of a balance, for the payment e.Reference by which
// the merchant gives it back. One reference counts once.
func (r *Rail) Repay(ctx context.Context, b *journal.Balance, e Entry) error {
	if e.Amount <= 0 {
		return errors.New("there is nothing to refund")
	}
	entries, err := r.pipeline.Journal().TableEntries(ctx, journal.EntryFilter{Balance: b.ID})
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Kind == journal.Refund && entry.Reference != "" && entry.Reference == e.Reference {
			return fmt.Errorf("that reference is already recorded, as a refund of %s", entry.TransactionID)
		}
	}
	e.Action = "repaid"
	switch err := r.apply(ctx, b, journal.BalanceChange{Amount: -e.Amount, Reference: e.Reference}, e); {
	case errors.Is(err, journal.ErrInsufficient):
		return fmt.Errorf("the balance holds less than %s %s", e.Amount, b.Currency)
	case errors.Is(err, journal.ErrStaleDocument):
		return errors.New("that reference is already recorded for this balance")
	default:
		return err
	}
}

// apply commits a change to b with its entry, and brings b up to date.
func (r *Rail) apply(ctx context.Context, b *journal.Balance, change journal.BalanceChange, e Entry, docs ...*journal.Document) error {
	change.ID, change.Site, change.Mode, change.Currency, change.ByOperator = b.ID, b.Site, b.Mode, b.Currency, true
	change.Reason = e.Reason
	change.By = e.By
	e.At = r.pipeline.Now().UTC()
	data, err := json.Marshal(e, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	id := rand.Text()
	if e.Reference != "" {
		id = hex.EncodeToString(journal.Key("repaid", b.ID, e.Reference))
	}
	effects := journal.Effects{
		Balances:  []journal.BalanceChange{change},
		Documents: append(docs, &journal.Document{Scope: b.Site, Kind: entryKind, ID: id, Group: b.ID, Data: data}),
	}
	j := r.pipeline.Journal()
	if err := j.Commit(ctx, journal.Change{Effects: effects}); err != nil {
		return err
	}
	b.Amount = effects.Balances[0].After
	return nil
}
