package commands

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/app"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/operator"
)

func init() { register(correctCommand) }

func correctCommand() *cobra.Command {
	var action operator.Action
	cmd := onSites(&cobra.Command{
		Use:   "correct ENTRY --reason TEXT",
		Short: "Cancels a mistaken entry by a new one",
		Long: `Cancels a sale that was never paid, a refund or a chargeback that never happened, or
a mistaken grant or repayment of credit. It moves no money, and the first entry stays.

"transactions ID", "credit list BALANCE" and "export" show entries' ids. A
transaction's id stands for its sale. It refuses whatever the chain or Stripe shows
to be no mistake.`,
		Args: cobra.ExactArgs(1),
	}, func(s *session, args []string) error {
		action.ID = strings.TrimSpace(args[0])
		if action.By == "" {
			action.By = operatorName()
		}
		site, err := s.siteOfEntry(action.ID)
		if err != nil {
			return err
		}
		correction, err := operator.Correct(s.ctx, site.Pipeline, action)
		if err != nil {
			return err
		}
		return s.print(correction, entryRows([]*journal.Entry{correction})...)
	})
	cmd.Flags().StringVar(&action.Reason, "reason", "", "Why, for the books")
	cmd.Flags().StringVar(&action.By, "by", "", "Who, for the books (default: the user running this)")
	return cmd
}

// siteOfEntry returns the site that has an entry, or a transaction, with the id.
func (s *session) siteOfEntry(id string) (*app.Site, error) {
	if site, _, err := s.find(id); err == nil {
		return site, nil
	}
	for _, site := range s.sites {
		entry, err := site.Pipeline.Journal().Entry(s.ctx, id)
		if err == nil && entry.Site == site.Name() {
			return site, nil
		}
		if err != nil && !errors.Is(err, journal.ErrNotFound) {
			return nil, err
		}
	}
	return nil, fmt.Errorf("there is no entry or transaction %q in %s", id, siteNames(s.sites))
}

// entryRows returns a table of entries, or nothing if there are none.
func entryRows(entries []*journal.Entry) [][]string {
	if len(entries) == 0 {
		return nil
	}
	rows := [][]string{{"ENTRY", "TIME", "KIND", "AMOUNT", "REFERENCE", "BY", "REASON"}}
	for _, e := range entries {
		amount := e.Amount.String() + " " + e.Currency
		rows = append(rows, []string{e.ID, e.At.Format(time.RFC3339), string(e.Kind), amount, e.Reference, e.By, e.Reason})
	}
	return rows
}
