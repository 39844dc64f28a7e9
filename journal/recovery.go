package journal

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// recoveriesAtOnce lets the work of a busy node share a few commits, since sales wait for its recovery.
const recoveriesAtOnce = 64

// Orphans returns the open transactions that nobody is working on any more.
func (j *Journal) Orphans(ctx context.Context) ([]*Transaction, error) {
	// In this order, a node that starts in between is not taken for dead.
	owned, err := j.ownerships(ctx)
	if err != nil || len(owned) == 0 {
		return nil, err
	}
	alive, err := j.store.Serving(ctx)
	if err != nil {
		return nil, err
	}
	idle := map[string]int64{}
	j.mu.Lock()
	for _, t := range owned {
		if j.working[t.ID] == 0 && (t.Owner == j.node || !slices.Contains(alive, t.Owner)) {
			idle[t.ID] = t.Version
		}
	}
	j.mu.Unlock()
	if len(idle) == 0 {
		return nil, nil
	}
	// Nobody is working on a call that has ended since the first read, either.
	open, err := j.Transactions(ctx, Filter{Open: true})
	return slices.DeleteFunc(open, func(t *Transaction) bool { return idle[t.ID] != t.Version }), err
}

// ownership says which node has a version of a transaction open.
type ownership struct {
	Revision
	Owner string
}

// ownerships reads no more of the open transactions than that, since it runs every second and a busy site has thousands.
func (j *Journal) ownerships(ctx context.Context) ([]ownership, error) {
	scan := func(rows *sql.Rows) (o ownership, err error) {
		err = rows.Scan(&o.ID, &o.Version, &o.Owner)
		return o, err
	}
	where, args := Filter{Open: true}.where()
	return db.All(ctx, j.store, scan, "SELECT id, version, owner FROM transactions"+where, args...)
}

// Recover concludes the orphans from what is on disk, and returns those that it has.
func (j *Journal) Recover(ctx context.Context) (recovered []*Transaction, err error) {
	orphans, err := j.Orphans(ctx)
	if err != nil {
		return nil, err
	}
	commits, failed := errgroup.WithContext(ctx)
	commits.SetLimit(recoveriesAtOnce)
	for _, t := range orphans {
		commits.Go(func() error {
			if failed.Err() != nil {
				return failed.Err()
			}
			detail := fmt.Sprintf("left open with payment %s and execution %s", t.Payment.Status, t.Execution.Status)
			returned, err := j.lowerToRunningCost(ctx, t)
			if err != nil {
				return err
			}
			change := t.Conclude(j.now())
			change.Balances = returned
			change.Events = []Event{{Kind: "recovered", Detail: detail}}
			if err := j.Commit(ctx, change); errors.Is(err, ErrStale) { // its node has woken, or another has recovered it
				return nil
			} else if err != nil {
				return err
			}
			j.mu.Lock()
			defer j.mu.Unlock()
			recovered = append(recovered, t)
			j.recovered[t.Site] = append(j.recovered[t.Site], t.ID)
			return nil
		})
	}
	err = commits.Wait()
	return recovered, err
}

// ReportRecovered passes on each of the site's transactions that this node has recovered since
// the last call. It reads each afresh, since a waiting retry has often been served by then.
// Those that it cannot read are kept for the next call.
func (j *Journal) ReportRecovered(ctx context.Context, site string, report func(*Transaction)) {
	j.mu.Lock()
	ids := j.recovered[site]
	delete(j.recovered, site)
	j.mu.Unlock()
	for i, id := range ids {
		t, err := j.Transaction(ctx, id)
		if err == nil {
			report(t)
		} else if !errors.Is(err, ErrNotFound) {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.recovered[site] = append(j.recovered[site], ids[i:]...)
			return
		}
	}
}
