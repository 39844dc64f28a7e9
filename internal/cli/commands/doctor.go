package commands

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/app"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/sqlite"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/doctor"
)

func init() { register(doctorCommand) }

// siteCheck is one line of the doctor's report.
type siteCheck struct {
	Site string `json:"site"`
	pipeline.Check
}

func doctorCommand() *cobra.Command {
	var (
		url     string
		headers []string
		buy     bool
	)
	cmd := onConfig(&cobra.Command{
		Use:   "doctor",
		Short: "Checks the running gateway and all that it depends on",
		Long: `Checks the gateway, its prices and channels, the backends, the payment providers
and the journal against the configuration. It pays nothing and orders nothing.

With --buy it also pays each rail's lowest price with test money, through the configured
providers, and finds the payment as the reconciler would. A card is refunded. A chain is paid
from the throwaway key in AGENT_COMMERCE_TEST_KEY. A site that takes live money is refused.

Each line is pass, warn or fail. Exits with status 1 if any check fails.`,
		Args: cobra.NoArgs,
	}, func(s *session, _ []string) error {
		options := doctor.Options{URL: url, Header: http.Header{}}
		if _, err := s.site(); err != nil && url != "" {
			return err
		}
		for _, line := range headers {
			name, value, ok := strings.Cut(line, ":")
			if !ok {
				return errors.New(`write --header "Name: value"`)
			}
			options.Header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
		}
		for _, site := range s.sites {
			if buy && site.Pipeline.Mode() != journal.Test {
				return fmt.Errorf("%s: %w", site.Name(), doctor.ErrLiveMoney)
			}
		}
		return examineSites(s, options, buy)
	})
	cmd.Flags().StringVar(&url, "url", "", "Reach the site at this address (default: its own listener on this machine)")
	cmd.Flags().StringArrayVar(&headers, "header", nil, `Send a header, such as "Authorization: Basic ...", to the site (repeatable)`)
	cmd.Flags().BoolVar(&buy, "buy", false, "Make a purchase with test money on each rail")
	return cmd
}

func examineSites(s *session, options doctor.Options, buy bool) error {
	scratch, err := os.MkdirTemp("", "agent-commerce-doctor")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	neighbours := map[*app.Site][]*pipeline.Pipeline{}
	for _, site := range s.sites {
		for _, other := range s.configured {
			if other != site && other.Source.Key() == site.Source.Key() {
				neighbours[site] = append(neighbours[site], other.Pipeline)
			}
		}
	}

	report, healthy := []siteCheck{}, true
	var rows [][]string
	for _, site := range s.sites {
		options.Neighbours = neighbours[site]
		// Guests need a journal to start, and their checks matter most before there is one.
		if options.JournalErr = site.Inspect(s.ctx); options.JournalErr != nil {
			if err := site.InspectWith(s.ctx, &sqlite.Source{Path: filepath.Join(scratch, "journal.db")}); err != nil {
				return errors.Join(options.JournalErr, err)
			}
		}
		checks := doctor.Examine(s.ctx, site.Pipeline, options)
		if buy {
			purchases, err := doctor.Buy(s.ctx, site.Pipeline)
			if err != nil {
				return err
			}
			checks = append(checks, purchases...)
		}
		healthy = healthy && doctor.Healthy(checks)
		rows = append(rows, []string{site.Name() + " (" + string(site.Pipeline.Mode()) + " money)"})
		for _, check := range checks {
			report = append(report, siteCheck{site.Name(), check})
			if rows = append(rows, []string{string(check.Result), check.Name, check.Detail}); check.Remedy != "" {
				rows = append(rows, []string{"", "", "-> " + check.Remedy})
			}
		}
	}
	if err := s.print(report, rows...); err != nil || healthy {
		return err
	}
	return errAttention
}
