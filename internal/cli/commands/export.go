package commands

import (
	"context"
	"errors"
	"iter"

	"github.com/spf13/cobra"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/operator"
)

func init() { register(exportCommand) }

func exportCommand() *cobra.Command {
	filter, format := journal.Filter{}, "csv"
	cmd := onSites(&cobra.Command{
		Use:   "export",
		Short: "Prints settled and refunded payments for bookkeeping",
		Long: `Prints every payment that was settled, oldest first, as CSV or JSON Lines.

The sum of "received", for each currency, is the money that came in and stayed.
A spend of prepaid credit has none, since its money came in when the credit was bought.
Credit that was paid back has a line of its own, below zero. So has the refund of a
purchase that a reused payment paid for: the payment keeps the line where it came in.

Test money and real money are never exported together.`,
		Example: "  caddy agent-commerce export --since 2027-01-01 --until 2027-02-01 > january.csv",
		Args:    cobra.NoArgs,
	}, func(s *session, _ []string) (err error) {
		if filter.Mode == "" {
			if filter.Mode, err = onlyMode(s, filter); err != nil {
				return err
			}
		}
		if s.json || format == "jsonl" {
			return operator.ExportJSONLines(s.out, s.entries(filter))
		}
		return operator.ExportCSV(s.out, s.entries(filter))
	})
	addFilterFlags(cmd, &filter)
	cmd.Flags().Var(oneOf(&format, "csv", "jsonl"), "format", "CSV, or JSON Lines as with --json")
	return cmd
}

func (s *session) entries(filter journal.Filter) iter.Seq2[*journal.Entry, error] {
	read := func(ctx context.Context, j *journal.Journal, f journal.Filter) iter.Seq2[*journal.Entry, error] {
		return report.Entries(ctx, j, journal.EntryFilter{
			Site: f.Site, Mode: f.Mode, Capability: f.Capability, Payer: f.Payer, Since: f.Since, Until: f.Until, Limit: f.Limit,
		})
	}
	return fromJournals(s, filter, read, func(e *journal.Entry) string { return e.Site })
}

// onlyMode returns the one kind of money that the filter selects.
func onlyMode(s *session, filter journal.Filter) (journal.Mode, error) {
	found := map[journal.Mode]bool{}
	filter.Limit = 1
	for _, filter.Mode = range []journal.Mode{journal.Test, journal.Live} {
		for _, err := range s.entries(filter) {
			if found[filter.Mode] = true; err != nil {
				return "", err
			}
		}
	}
	switch {
	case found[journal.Test] && found[journal.Live]:
		return "", errors.New("there are payments in both test money and real money: choose with --mode live or --mode test")
	case found[journal.Test]:
		return journal.Test, nil
	}
	return journal.Live, nil
}
