package console

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/credit"
)

type balance struct {
	*journal.Balance
	// Opened is its first entry, which names who bought it, or who granted it and why.
	Opened *journal.Entry `json:"opened,omitzero"`
	// Revocation is set only on a balance's own page.
	Revocation *credit.Entry `json:"revocation,omitzero"`
}

func (r *request) presentBalance(b *journal.Balance) (*balance, error) {
	first, err := r.pipeline.Journal().TableEntries(r.ctx, journal.EntryFilter{Balance: b.ID, Limit: 1})
	presented := &balance{Balance: b}
	if len(first) > 0 {
		presented.Opened = first[0]
	}
	return presented, err
}

func balances(r *request) (none page[*balance], err error) {
	text, err := r.searchText()
	if err != nil {
		return none, err
	}
	beginning, ending := report.Identifier(strings.ToLower(text))
	found, err := r.pipeline.Journal().FindBalances(r.ctx, journal.BalanceFilter{
		Site: r.name, Beginning: beginning, Ending: ending, After: r.URL.Query().Get("after"), Limit: pageSize + 1,
	})
	if err != nil {
		return none, err
	}
	items := make([]*balance, len(found))
	for i, b := range found {
		if items[i], err = r.presentBalance(b); err != nil {
			return none, err
		}
	}
	return pageOf(items, func(b *balance) string { return b.ID }), nil
}

func liabilities(r *request) ([]journal.Liability, error) {
	return r.pipeline.Journal().Liabilities(r.ctx, r.name)
}

// balance reads the one that the path names.
func (r *request) balance() (*journal.Balance, error) {
	b, err := r.pipeline.Journal().Balance(r.ctx, r.PathValue("id"))
	if errors.Is(err, journal.ErrNotFound) || err == nil && b.Site != r.name {
		return nil, refuse(http.StatusNotFound, "this site has no balance with that id")
	}
	return b, err
}

func oneBalance(r *request) (*balance, error) {
	b, err := r.balance()
	if err != nil {
		return nil, err
	}
	presented, err := r.presentBalance(b)
	if err != nil || !b.Revoked {
		return presented, err
	}
	for _, rail := range pipeline.Guests[*credit.Rail](r.pipeline) {
		history, err := rail.History(r.ctx, b)
		if err != nil {
			return nil, err
		}
		if at := slices.IndexFunc(history, func(e credit.Entry) bool { return e.Action == "revoked" }); at >= 0 {
			presented.Revocation = &history[at]
		}
	}
	return presented, nil
}

// balanceEntries lists all of a balance's entries, newest first. A call is placed by when it began, since
// placing it by its entry's date would mean reading every call of the journal.LongestSale before it.
func balanceEntries(r *request) (none page[*entry], err error) {
	b, err := r.balance()
	if err != nil {
		return none, err
	}
	after, err := r.afterEntry()
	if err != nil {
		return none, err
	}
	others, err := r.pipeline.Journal().TableEntries(r.ctx,
		journal.EntryFilter{Balance: b.ID, NewestFirst: true, After: after, Limit: pageSize + 1})
	if err != nil {
		return none, err
	}
	calls, err := r.callsFrom(b, after)
	if err != nil {
		return none, err
	}

	// A call whose hold was released has a place and no entry.
	type place struct {
		key   journal.EntryKey
		entry *journal.Entry
	}
	var places []place
	for _, e := range others {
		places = append(places, place{e.Key(), e})
	}
	for _, tx := range calls {
		call := place{key: journal.EntryKey{At: journal.IDTime(tx.ID), ID: tx.ID}}
		if spent, found := tx.RowEntry(); found {
			call.entry = &spent
		}
		places = append(places, call)
	}
	slices.SortFunc(places, func(a, b place) int { return b.key.Compare(a.key) })

	newest := pageOf(places, func(p place) string { return cursorOf(p.key) })
	var found []*journal.Entry
	for _, p := range newest.Items {
		if p.entry != nil {
			found = append(found, p.entry)
		}
	}
	items, err := r.presentEntries(found)
	return page[*entry]{items, newest.Next}, err
}

// callsFrom returns a page of the calls that a balance has paid for, from a place in its list onwards.
func (r *request) callsFrom(b *journal.Balance, after journal.EntryKey) ([]*journal.Transaction, error) {
	filter := journal.Filter{Site: b.Site, Mode: b.Mode, Mention: journal.Exactly("payer", b.ID), Limit: pageSize + 1}
	if after.ID != "" {
		// A call comes later in the list if it began earlier, or in the same millisecond with a lower id.
		filter.Until = after.At.Add(time.Millisecond)
		filter.After = max(after.ID, journal.FirstID(after.At))
	}
	return r.summary().Search(r.ctx, filter, "")
}
