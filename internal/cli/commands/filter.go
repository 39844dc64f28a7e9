package commands

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/spf13/cobra"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/app"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

func (s *session) transactions(filter journal.Filter) iter.Seq2[*journal.Transaction, error] {
	return fromJournals(s, filter, func(ctx context.Context, j *journal.Journal, f journal.Filter) iter.Seq2[*journal.Transaction, error] {
		return j.Each(ctx, f)
	})
}

// fromJournals yields the records that the filter selects, a journal at a time.
// Without --site that includes sites that the configuration no longer has.
func fromJournals[T any](s *session, filter journal.Filter, read func(context.Context, *journal.Journal, journal.Filter) iter.Seq2[T, error]) iter.Seq2[T, error] {
	filter.Site = s.siteName
	return func(yield func(T, error) bool) {
		for _, site := range s.journals() {
			for record, err := range read(s.ctx, site.Pipeline.Journal(), filter) {
				if !yield(record, err) || err != nil {
					return
				}
			}
		}
	}
}

// find returns a transaction and its site or, if the configuration no longer has that, another on its journal.
func (s *session) find(id string) (site *app.Site, tx *journal.Transaction, err error) {
	for _, candidate := range s.sites {
		switch found, err := candidate.Pipeline.Journal().Transaction(s.ctx, strings.TrimSpace(id)); {
		case errors.Is(err, journal.ErrNotFound):
		case err != nil:
			return nil, nil, err
		case found.Site == candidate.Name():
			return candidate, found, nil
		case s.siteName == "":
			site, tx = candidate, found
		}
	}
	if tx == nil {
		return nil, nil, fmt.Errorf("there is no transaction %q in %s", id, siteNames(s.sites))
	}
	return site, tx, nil
}

func addFilterFlags(cmd *cobra.Command, filter *journal.Filter) {
	flags := cmd.Flags()
	flags.StringVar(&filter.Payer, "payer", "", "Only this payer's")
	flags.StringVar(&filter.Capability, "capability", "", "Only this capability's")
	flags.Var(oneOf(&filter.Mode, journal.Test, journal.Live), "mode", "Only this kind of money")
	flags.Var(moment{&filter.Since}, "since", "Only those begun at or after this: "+momentSyntax)
	flags.Var(moment{&filter.Until}, "until", "Only those begun before this")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !filter.Until.IsZero() && !filter.Since.Before(filter.Until) {
			return errors.New("--until must be later than --since, and is not itself included: for one day, name the next")
		}
		return nil
	}
}

// choice is a flag that takes one of a few words.
type choice[T ~string] struct {
	value *T
	words []T
}

func oneOf[T ~string](value *T, words ...T) choice[T] { return choice[T]{value, words} }

func (c choice[T]) String() string { return string(*c.value) }

func (c choice[T]) Type() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(c.words), "[]"), " ", "|")
}

func (c choice[T]) Set(text string) error {
	if *c.value = T(text); !slices.Contains(c.words, *c.value) {
		return errors.New("choose " + c.Type())
	}
	return nil
}

// moment is a flag that takes a time.
type moment struct{ value *time.Time }

const momentSyntax = "a date in UTC (2027-01-31), a time (2027-01-31T09:00:00+01:00) or an age (90m, 7d)"

func (moment) String() string { return "" }

func (moment) Type() string { return "time" }

func (m moment) Set(text string) (err error) {
	if age, err := caddy.ParseDuration(text); err == nil && age >= 0 {
		*m.value = time.Now().Add(-age)
		return nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if *m.value, err = time.Parse(layout, text); err == nil {
			return nil
		}
	}
	return errors.New("write " + momentSyntax)
}
