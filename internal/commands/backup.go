package commands

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

func init() { register(backupCommand) }

func backupCommand() *cobra.Command {
	return onSites(&cobra.Command{
		Use:   "backup FILE",
		Short: "Writes a verified copy of the journal, while sales go on",
		Long: `Copies the whole journal, with every site in it, as it is at one moment. The copy
is checked before it gets its name, and never replaces a file.

It holds buyers' results and the site's secrets: keep it as private as the journal.`,
		Args: cobra.ExactArgs(1),
	}, func(s *session, args []string) (err error) {
		journals := s.journals()
		if len(journals) > 1 {
			return fmt.Errorf("the configuration has %d journals: back up each with --site (%s)", len(journals), siteNames(journals))
		}
		store, ok := journals[0].Pipeline.Journal().Store().(journal.Backuper)
		if !ok {
			return errors.New("this journal is in a database server: back it up with the server's own tool, such as pg_dump")
		}
		backup := struct {
			File         string `json:"file"`
			Transactions int    `json:"transactions"`
		}{File: args[0]}
		if backup.Transactions, err = store.Backup(s.ctx, backup.File); err != nil {
			return err
		}
		return s.print(backup, []string{fmt.Sprintf("Wrote and verified %s. Transactions: %d.", backup.File, backup.Transactions)})
	})
}
