package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
)

// recoveriesAtOnce lets the work of a busy node share a few commits, since sales wait for its recovery.
const recoveriesAtOnce = 64

// Orphans returns the open transactions that nobody is working on any more.
func (j *Journal) Orphans(ctx context.Context) ([]*Transaction, error) {
	// In this order, a node that starts in between is not taken for dead.
	open, err := j.Transactions(ctx, Filter{Open: true})
	if err != nil || len(open) == 0 {
		return nil, err
	}
	alive, err := j.store.Serving(ctx)
	if err != nil {
		return nil, err
	}
	idle := map[string]int64{}
	j.mu.Lock()
	for _, t := range open {
		if j.working[t.ID] == 0 && (t.Owner == j.node || !slices.Contains(alive, t.Owner)) {
			idle[t.ID] = t.Version
		}
	}
	j.mu.Unlock()
	if len(idle) == 0 {
		return nil, nil
	}
	// Nobody is working on a call that has ended since the first read, either.
	open, err = j.Transactions(ctx, Filter{Open: true})
	return slices.DeleteFunc(open, func(t *Transaction) bool { return idle[t.ID] != t.Version }), err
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
			change := t.Conclude(j.now())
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
