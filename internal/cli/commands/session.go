package commands

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/app"
)

// session is one run of a command on a configuration's sites.
type session struct {
	ctx context.Context
	// sites are all of the configuration's, or those that --site names.
	sites []*app.Site
	// configured are all of the configuration's.
	configured []*app.Site
	// siteName is the value of --site.
	siteName string
	json     bool
	// out is standard output. It keeps its first error, which ends the command.
	out *bufio.Writer
}

// errAttention ends a command with status 1 when its output has already said why.
var errAttention = errors.New("something needs attention")

// onSites makes cmd call run with the sites' journals open, beside a server or
// without one. It adds --config, --adapter, --envfile, --site and --json.
func onSites(cmd *cobra.Command, run func(s *session, args []string) error) *cobra.Command {
	return onConfig(cmd, inspecting(run))
}

// inspecting opens the sites' journals before run.
func inspecting(run func(s *session, args []string) error) func(s *session, args []string) error {
	return func(s *session, args []string) error {
		for _, site := range s.sites {
			if err := site.Inspect(s.ctx); err != nil {
				return err
			}
		}
		return run(s, args)
	}
}

// onConfig is onSites for a command that opens journals by itself.
func onConfig(cmd *cobra.Command, run func(s *session, args []string) error) *cobra.Command {
	return onSession(cmd, func(_ *session, config *configFlags) (*app.App, error) { return config.provision() }, run)
}

// onSession makes cmd call run on the sites that load returns.
func onSession(
	cmd *cobra.Command, load func(*session, *configFlags) (*app.App, error), run func(s *session, args []string) error,
) *cobra.Command {
	var (
		config configFlags
		s      session
	)
	config.addTo(cmd)
	cmd.Flags().StringVar(&s.siteName, "site", "", "Only this site (default: every site of the configuration)")
	cmd.Flags().BoolVar(&s.json, "json", false, "Print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s.ctx = cmd.Context()
		s.out = bufio.NewWriter(cmd.OutOrStdout())
		lifecycle, err := load(&s, &config)
		if err != nil {
			return err
		}
		if err = s.choose(lifecycle.Sites()); err == nil {
			err = run(&s, args)
		}
		if closing := errors.Join(s.out.Flush(), lifecycle.Cleanup()); closing != nil {
			return errors.Join(err, closing)
		}
		cmd.SilenceErrors = errors.Is(err, errAttention)
		return err
	}
	return cmd
}

func (s *session) choose(configured []*app.Site) error {
	s.configured = configured
	s.sites = slices.DeleteFunc(slices.Clone(configured), func(site *app.Site) bool { return s.siteName != "" && site.Name() != s.siteName })
	if len(s.sites) == 0 {
		return fmt.Errorf("the configuration has no site named %q: it has %s", s.siteName, siteNames(configured))
	}
	return nil
}

// site returns the site, for a command that works on exactly one.
func (s *session) site() (*app.Site, error) {
	if len(s.sites) > 1 {
		return nil, fmt.Errorf("choose a site with --site: the configuration has %s", siteNames(s.sites))
	}
	return s.sites[0], nil
}

// journal returns a site on the journal, for a command that works on exactly one.
func (s *session) journal() (*app.Site, error) {
	journals := s.journals()
	if len(journals) > 1 {
		return nil, fmt.Errorf("the configuration has %d journals: choose one with --site (%s)", len(journals), siteNames(journals))
	}
	return journals[0], nil
}

// journals returns one site for each journal, since sites may share one.
func (s *session) journals() []*app.Site {
	var first []*app.Site
	for _, site := range s.sites {
		if !slices.ContainsFunc(first, func(other *app.Site) bool { return other.Source.Key() == site.Source.Key() }) {
			first = append(first, site)
		}
	}
	return first
}

func siteNames(sites []*app.Site) string {
	names := make([]string, len(sites))
	for i, site := range sites {
		names[i] = site.Name()
	}
	return strings.Join(names, ", ")
}

// print writes value with --json, and otherwise the rows as a table.
func (s *session) print(value any, rows ...[]string) error {
	if s.json {
		encoder := json.NewEncoder(s.out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	table := tabwriter.NewWriter(s.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(cell)
		}
		if _, err := fmt.Fprintln(table, strings.Join(cells, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

// printable keeps other people's text from steering the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// operatorName is who is running the command, for the journal.
func operatorName() string {
	name := "uid " + strconv.Itoa(os.Getuid())
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	if caller := os.Getenv("SUDO_USER"); caller != "" {
		return caller + " as " + name
	}
	return name
}
