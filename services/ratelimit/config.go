package ratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
)

// Limits are what one client address may do. A limit that a capability leaves
// out is the site's, and is counted across all such capabilities.
type Limits struct {
	// Calls limits every call. By default there is no limit.
	Calls *Rate `json:"calls,omitempty"`
	// Unpaid limits calls that carry no proof: free ones, and those that ask the price. By default there is no limit.
	Unpaid *Rate `json:"unpaid,omitempty"`
	// FailedProofs limits proofs that buy nothing. The default is 100 a minute.
	FailedProofs *Rate `json:"failed_proofs,omitempty"`
}

// withDefaults returns the limits, with those that they leave out taken from defaults.
func (l Limits) withDefaults(defaults Limits) Limits {
	return Limits{
		Calls:        cmp.Or(l.Calls, defaults.Calls),
		Unpaid:       cmp.Or(l.Unpaid, defaults.Unpaid),
		FailedProofs: cmp.Or(l.FailedProofs, defaults.FailedProofs),
	}
}

// Rate allows Count events at once, and gives the allowance back evenly over Per.
type Rate struct {
	Count int            `json:"count,omitempty"`
	Per   caddy.Duration `json:"per,omitempty"`
	// Off lifts the limit.
	Off bool `json:"off,omitempty"`
}

// maxPer keeps sums of durations far from overflowing.
const maxPer = 366 * 24 * time.Hour

func (r *Rate) validate() error {
	if r == nil || *r == (Rate{Off: true}) {
		return nil
	}
	if per := time.Duration(r.Per); r.Off || r.Count < 1 || per < time.Millisecond || per > maxPer || r.interval() == 0 {
		return errors.New("a limit is off, or a count above zero and a duration from 1ms to 366d")
	}
	return nil
}

// interval is how long one event's allowance takes to come back.
func (r *Rate) interval() time.Duration { return time.Duration(r.Per) / time.Duration(r.Count) }

func (r *Rate) applies() bool { return r != nil && !r.Off }

func (r *Rate) String() string { return fmt.Sprintf("%d in %s", r.Count, time.Duration(r.Per)) }

// Validate implements caddy.Validator.
func (l *Limits) Validate() error {
	return errors.Join(l.Calls.validate(), l.Unpaid.validate(), l.FailedProofs.validate())
}

// UnmarshalCaddyfile reads one of:
//
//	rate_limit <count> <duration>
//	rate_limit off
//	rate_limit {
//		calls         <count> <duration> | off
//		unpaid        <count> <duration> | off
//		failed_proofs <count> <duration> | off
//	}
func (l *Limits) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	rate := func(into **Rate) settings.Setting {
		return settings.Once(func(d *caddyfile.Dispenser) error { return parseRate(d, into) })
	}
	if d.CountRemainingArgs() > 0 {
		if err := parseRate(d, &l.Calls); err != nil {
			return err
		}
		if l.Calls.Off {
			l.Unpaid, l.FailedProofs = l.Calls, l.Calls
		}
	}
	return settings.Block{"calls": rate(&l.Calls), "unpaid": rate(&l.Unpaid), "failed_proofs": rate(&l.FailedProofs)}.Parse(d)
}

func parseRate(d *caddyfile.Dispenser, into **Rate) error {
	key, args, rate := d.Val(), d.RemainingArgs(), new(Rate)
	rate.Off = len(args) == 1 && args[0] == "off"
	var unreadable error
	if len(args) == 2 {
		count, countErr := strconv.Atoi(args[0])
		per, perErr := caddy.ParseDuration(args[1])
		rate.Count, rate.Per, unreadable = count, caddy.Duration(per), errors.Join(countErr, perErr)
	}
	if unreadable != nil || rate.validate() != nil {
		return d.Errf("write: %[1]s COUNT DURATION, such as %[1]s 100 1m, or %[1]s off", key)
	}
	*into = rate
	return nil
}
