package reconciler

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/operator"
)

// Reconcile looks at every unresolved or watched transaction of the site now,
// due or not, and reports each finding. A dry run changes nothing.
func Reconcile(ctx context.Context, p *pipeline.Pipeline, dryRun bool, report func(Finding)) error {
	j, site := p.Journal(), ofSite(p, journal.Filter{Unresolved: true, Watched: true})
	if dryRun {
		orphans, err := operator.Orphans(ctx, p)
		if err != nil {
			return err
		}
		for _, tx := range orphans {
			if !tx.CheckAt.IsZero() {
				report(Look(ctx, p, tx, dryRun))
			}
		}
	} else if _, err := j.Recover(ctx); err != nil {
		return err
	}
	return examine(j.Each(ctx, site), report, func(tx *journal.Transaction) Finding {
		f := Look(ctx, p, tx, dryRun)
		if f.stale { // a server's reconciler may have done no more than take it
			if tx, err := j.Transaction(ctx, tx.ID); err == nil && tx.Unresolved() {
				return Look(ctx, p, tx, dryRun)
			}
		}
		return f
	})
}

// Audit asks for evidence of every payment since a time that the site has
// recorded as made, and reports each finding. It changes nothing.
func Audit(ctx context.Context, p *pipeline.Pipeline, since time.Time, report func(Finding)) error {
	paid := p.Journal().Each(ctx, ofSite(p, journal.Filter{Paid: true, Cash: true, Since: since}))
	return examine(paid, report, func(tx *journal.Transaction) Finding {
		ctx, cancel := context.WithTimeout(ctx, lookTimeout)
		defer cancel()
		f, evidence := investigate(ctx, p, tx)
		switch evidence.Verdict {
		case pipeline.Settled:
			f.Decided = true
		case pipeline.Refused:
			f.Decided, f.Attention, f.Reason = true, true, "recorded as paid, and was not: "+f.Reason
		default:
			f.Attention, f.Reason = true, "recorded as paid, and not confirmed: "+f.Reason
		}
		return f
	})
}

// examine looks at several transactions at a time, and reports one at a time.
func examine(all iter.Seq2[*journal.Transaction, error], report func(Finding), look func(*journal.Transaction) Finding) error {
	var (
		looks     sync.WaitGroup
		reporting sync.Mutex
		slots     = make(chan struct{}, unresolvedLooks)
	)
	defer looks.Wait()
	for tx, err := range all {
		if err != nil {
			return err
		}
		slots <- struct{}{}
		looks.Go(func() {
			defer func() { <-slots }()
			finding := look(tx)
			reporting.Lock()
			defer reporting.Unlock()
			report(finding)
		})
	}
	return nil
}
