package commands

import (
	"errors"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/sqlite"
)

func init() { register(acceptJournalCommand) }

func acceptJournalCommand() *cobra.Command {
	return onConfig(&cobra.Command{
		Use:   "accept-journal [FILE]",
		Short: "Goes on with a journal that has gone back in time, or whose move was abandoned",
		Long: `Declares that the configuration's journal, or the SQLite file FILE, is the one to
go on with as it stands. Run it once, on any machine: nodes that are waiting for a
PostgreSQL journal then resume by themselves.

What the journal lacks stays lost: spent credit can be spent again, revoked tokens
work, and later purchases are gone. "reconcile --audit" lists the missing payments.`,
		Args: cobra.MaximumNArgs(1),
	}, func(s *session, args []string) error {
		source, err := journalToAccept(s, args)
		if err != nil {
			return err
		}
		witnessed, ok := source.(journal.Witnessed)
		if !ok {
			return errors.New("this kind of journal is never refused, so there is nothing to accept")
		}
		if err := witnessed.Find(s.ctx); err != nil {
			return err
		}
		if err := witnessed.Accept(s.ctx); err != nil {
			return err
		}
		result := struct {
			Accepted bool `json:"accepted"`
		}{true}
		return s.print(result, []string{`Accepted. Run "reconcile --audit" to list the payments that it lacks, and repeat any later revocations.`})
	})
}

func journalToAccept(s *session, args []string) (journal.Source, error) {
	if len(args) == 1 {
		path, err := filepath.Abs(args[0])
		return &sqlite.Source{Path: path}, err
	}
	site, err := s.journal()
	if err != nil {
		return nil, err
	}
	return site.Source, nil
}
