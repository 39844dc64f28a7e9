package commands

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/operator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/reconciler"
)

func init() { register(reconcileCommand) }

const (
	defaultAudit = 24 * time.Hour
	// maxFindings bounds a report's memory. Its counts cover everything.
	maxFindings = 10_000
)

// reconciliation is the outcome of the reconcile command.
type reconciliation struct {
	DryRun bool `json:"dryRun"`
	Audit  bool `json:"audit"`
	// Checked counts the transactions looked at, Changed those whose status
	// changed (or would), and Attention those not known to be in order.
	Checked   int `json:"checked"`
	Changed   int `json:"changed"`
	Attention int `json:"attention"`
	// Owed counts the sales that are (or would be) paid and not delivered afterwards, less those still reusable.
	Owed int `json:"owed"`
	// Findings are those that changed or need attention.
	Findings []reconciler.Finding `json:"findings"`
}

func reconcileCommand() *cobra.Command {
	var (
		r     = reconciliation{Findings: []reconciler.Finding{}}
		since time.Time
	)
	cmd := onSites(&cobra.Command{
		Use:   "reconcile",
		Short: "Looks for evidence of unknown payments now",
		Long: `Does now what a running server does in the background: asks the chain or Stripe
about every unknown payment and every proof that can still be paid, records what
is proved, and completes refunds that were begun.

With --audit it checks the payments that are recorded as made instead, and changes nothing.

Exits with status 1 if any payment is still unknown, or fails the audit. Owed sales
are counted, and leave the status alone: a buyer who retries is served.`,
		Args: cobra.NoArgs,
	}, func(s *session, _ []string) error {
		if !since.IsZero() && !r.Audit {
			return errors.New("--since is for --audit: reconciling looks at everything that is unfinished")
		}
		for _, site := range s.sites {
			var err error
			if r.Audit {
				err = reconciler.Audit(s.ctx, site.Pipeline, cmp.Or(since, time.Now().Add(-defaultAudit)), r.add)
			} else {
				err = reconciler.Reconcile(s.ctx, site.Pipeline, r.DryRun, r.add)
			}
			if err != nil {
				return err
			}
			left, err := operator.CountUnfinished(s.ctx, site.Pipeline)
			if err != nil {
				return err
			}
			r.Owed += left.Owed
		}
		return r.print(s)
	})
	cmd.Flags().BoolVar(&r.DryRun, "dry-run", false, "Show what would change, and change nothing")
	cmd.Flags().BoolVar(&r.Audit, "audit", false, "Check reported successes against the chain and Stripe")
	cmd.Flags().Var(moment{&since}, "since", "Audit from this time on (default 24h): "+momentSyntax)
	return cmd
}

func (r *reconciliation) add(f reconciler.Finding) {
	r.Checked++
	if f.Now != f.Was {
		r.Changed++
	}
	if r.DryRun && f.Now != f.Was && f.Now == journal.Settled {
		r.Owed++
	}
	if f.Attention {
		r.Attention++
	}
	if (f.Now != f.Was || f.Attention) && len(r.Findings) < maxFindings {
		r.Findings = append(r.Findings, f)
	}
}

func (r *reconciliation) print(s *session) error {
	slices.SortFunc(r.Findings, func(a, b reconciler.Finding) int { return strings.Compare(a.ID, b.ID) })
	var rows [][]string
	for _, f := range r.Findings {
		status := string(f.Was)
		if f.Now != f.Was {
			status += " -> " + string(f.Now)
		}
		rows = append(rows, []string{f.ID, f.Site, status, cmp.Or(f.Reason, f.Reference)})
	}
	totals := fmt.Sprintf("%d checked, %d changed, %d undecided.", r.Checked, r.Changed, r.Attention)
	if r.Audit {
		totals = fmt.Sprintf("%d checked, %d not confirmed.", r.Checked, r.Attention)
	} else if r.DryRun {
		totals = fmt.Sprintf("%d checked, %d would change, %d undecided.", r.Checked, r.Changed, r.Attention)
	}
	if r.Owed > 0 {
		totals += fmt.Sprintf(" %d owed: see transactions --owed.", r.Owed)
	}
	rows = append(rows, []string{totals})
	if err := s.print(r, rows...); err != nil || r.Attention == 0 {
		return err
	}
	return errAttention
}
