package journal

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// This file finds credit that nobody can spend, because no node serves its site's name any more.

const (
	// sitesKind is the kind of document in which a node lists its sites.
	sitesKind = "node-sites"
	// AnnounceEvery is how often a node must announce its sites. An announcement lasts a few times as long.
	AnnounceEvery = 24 * time.Hour
)

// AnnounceSites records which sites this node serves, in place of those that it did.
func (j *Journal) AnnounceSites(ctx context.Context, sites []string) error {
	doc, err := j.Document(ctx, "", sitesKind, j.node)
	if errors.Is(err, ErrNotFound) {
		doc = &Document{Kind: sitesKind, ID: j.node}
	} else if err != nil {
		return err
	}
	doc.ExpiresAt = j.now().Add(3 * AnnounceEvery)
	if doc.Data, err = json.Marshal(sites); err != nil {
		return err
	}
	return j.Save(ctx, doc)
}

// servedSites lists the sites of the nodes that are alive.
func (j *Journal) servedSites(ctx context.Context) ([]string, error) {
	nodes, err := j.store.Serving(ctx)
	if err != nil {
		return nil, err
	}
	var served []string
	for _, node := range nodes {
		doc, err := j.Document(ctx, "", sitesKind, node)
		if errors.Is(err, ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		var sites []string
		if err := json.Unmarshal(doc.Data, &sites); err != nil {
			return nil, err
		}
		served = append(served, sites...)
	}
	return served, nil
}

// RecordedSites names every site that has a transaction or a balance. It reads them all.
func (j *Journal) RecordedSites(ctx context.Context) ([]string, error) {
	return db.All(ctx, j.store, db.Value[string], "SELECT site FROM transactions UNION SELECT site FROM balances ORDER BY site")
}

// Stranded is one site's unspent credit in one kind of money.
type Stranded struct {
	Site     string
	Mode     Mode
	Balances int
	Unspent  money.Price
}

// StrandedCredit returns the credit of sites that are not among those configured, and that no
// live node serves. Test credit is left out unless mode is Test.
func (j *Journal) StrandedCredit(ctx context.Context, configured []string, mode Mode) ([]Stranded, error) {
	served, err := j.servedSites(ctx)
	if err != nil {
		return nil, err
	}
	all, err := db.All(ctx, j.store, func(rows *sql.Rows) (s Stranded, err error) {
		err = rows.Scan(&s.Site, &s.Mode, &s.Unspent.Currency, &s.Balances, &s.Unspent.Amount)
		return s, err
	}, `SELECT site, mode, currency, count(*), CAST(sum(amount) AS BIGINT) FROM balances
		WHERE amount > 0 AND revoked = 0 GROUP BY site, mode, currency ORDER BY site, mode, currency`)
	return slices.DeleteFunc(all, func(s Stranded) bool {
		return slices.Contains(configured, s.Site) || slices.Contains(served, s.Site) || s.Mode == Test && mode != Test
	}), err
}

// Problem says what is wrong, for the operator.
func (s Stranded) Problem() string {
	return fmt.Sprintf("buyers cannot spend %s of %s credit (balances: %d): it belongs to site %s, which no running node serves",
		s.Unspent, s.Mode, s.Balances, s.Site)
}

// Remedy says what to do about it.
func (s Stranded) Remedy() string {
	return fmt.Sprintf(`if public_url or the site's name has changed, add "site %s"; `+
		`if that site has closed, run "credit refund" or "credit revoke" with a Caddyfile that names it`, s.Site)
}
