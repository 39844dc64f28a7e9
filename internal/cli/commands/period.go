package commands

import (
	"errors"
	"fmt"
	"time"
	_ "time/tzdata" // a container often has no zones of its own

	"github.com/caddyserver/caddy/v2"
	"github.com/spf13/cobra"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
)

// period is the flags that name one. They are read together, since a date means nothing without its time zone.
type period struct {
	since, until moment
	month        string
	zoneName     string
	// zone is set before the command runs.
	zone *time.Location
}

// addPeriodFlags adds --since, --until, --month and --timezone, which set the filter's bounds.
func addPeriodFlags(cmd *cobra.Command, filter *journal.Filter) *period {
	p := new(period)
	flags := cmd.Flags()
	flags.Var(&p.since, "since", "Only from this on: "+momentSyntax)
	flags.Var(&p.until, "until", "Only before this")
	flags.StringVar(&p.month, "month", "", "Only this month (2027-01)")
	flags.StringVar(&p.zoneName, "timezone", "UTC", "The time zone of dates, such as Europe/Berlin, or Local")
	cmd.MarkFlagsMutuallyExclusive("month", "since")
	cmd.MarkFlagsMutuallyExclusive("month", "until")
	cmd.PreRunE = func(*cobra.Command, []string) error { return p.apply(filter) }
	return p
}

func (p *period) apply(filter *journal.Filter) (err error) {
	if p.zone, err = time.LoadLocation(p.zoneName); err != nil {
		return fmt.Errorf("--timezone: there is no zone %q: write one such as Europe/Berlin", p.zoneName)
	}
	filter.Since = p.since.in(p.zone)
	filter.Until = p.until.in(p.zone)
	if p.month != "" {
		month, err := time.Parse("2006-01", p.month)
		if err != nil {
			return errors.New("--month: write a year and a month, such as 2027-01")
		}
		filter.Since = startOfDay(month, p.zone)
		filter.Until = report.Month.Start(filter.Since, 1)
	}
	if !filter.Until.IsZero() && !filter.Since.Before(filter.Until) {
		return errors.New("--until must be later than --since, and is not itself included: for one day, name the next")
	}
	return nil
}

// moment is a flag that takes a time, or a date in a zone that is not known yet.
type moment struct {
	at     time.Time
	isDate bool
}

const momentSyntax = "a date (2027-01-31), a time (2027-01-31T09:00:00+01:00) or an age (90m, 7d)"

func (*moment) String() string { return "" }

func (*moment) Type() string { return "time" }

func (m *moment) Set(text string) error {
	if age, err := caddy.ParseDuration(text); err == nil && age >= 0 {
		*m = moment{at: time.Now().Add(-age)}
		return nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if at, err := time.Parse(layout, text); err == nil {
			*m = moment{at: at, isDate: layout == time.DateOnly}
			return nil
		}
	}
	return errors.New("write " + momentSyntax)
}

func (m *moment) in(zone *time.Location) time.Time {
	if m.isDate {
		return startOfDay(m.at, zone)
	}
	return m.at
}

// startOfDay goes by way of noon, since some zones' clocks skip midnight.
func startOfDay(date time.Time, zone *time.Location) time.Time {
	return report.Day.Start(time.Date(date.Year(), date.Month(), date.Day(), 12, 0, 0, 0, zone), 0)
}
