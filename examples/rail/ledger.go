package voucher

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// The ledger plays the part of a payment provider. It has a file for each
// redeemed serial, which holds the request id and the voucher, a line each.

// redeem files a voucher. Linking a finished draft either happens whole or not at all.
func (r *Rail) redeem(serial, text string, tx *journal.Transaction) pipeline.Settlement {
	draft, err := os.CreateTemp(r.Ledger, ".draft")
	if err != nil {
		return pipeline.Settlement{Verdict: pipeline.NotSent, Reason: err.Error()}
	}
	defer func() { _ = os.Remove(draft.Name()) }() // a leftover draft means nothing
	_, err = draft.WriteString(tx.RequestID + "\n" + text + "\n")
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return pipeline.Settlement{Verdict: pipeline.NotSent, Reason: err.Error()}
	}

	if err = os.Link(draft.Name(), filepath.Join(r.Ledger, serial)); errors.Is(err, fs.ErrExist) {
		return pipeline.Settlement{Verdict: pipeline.Refused, Reason: "the voucher has been redeemed"}
	} else if err == nil {
		err = r.sync()
	}
	if err != nil { // it may be filed, so Investigate must say
		return pipeline.Settlement{Verdict: pipeline.Unknown, Reason: err.Error()}
	}
	return pipeline.Settlement{Verdict: pipeline.Settled, Reference: serial}
}

func (r *Rail) sync() error {
	directory, err := os.Open(r.Ledger)
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}

// redeemer returns the id of the request that redeemed a serial, or "".
func (r *Rail) redeemer(serial string) (string, error) {
	entry, err := os.ReadFile(filepath.Join(r.Ledger, serial))
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(r.Ledger) // a ledger that is missing proves nothing
	}
	requestID, _, _ := strings.Cut(string(entry), "\n")
	return requestID, err
}

// Investigate implements pipeline.Investigator. It decides a payment that a crash has left unknown.
func (r *Rail) Investigate(_ context.Context, tx *journal.Transaction) (pipeline.Settlement, error) {
	serial := string(tx.Payment.Evidence)
	switch redeemer, err := r.redeemer(serial); {
	case err != nil:
		return pipeline.Settlement{}, err
	case redeemer == tx.RequestID:
		return pipeline.Settlement{Verdict: pipeline.Settled, Reference: serial}, r.sync()
	case tx.Open():
		return pipeline.Settlement{Verdict: pipeline.Unknown, Reason: "it is still being redeemed"}, nil
	}
	return pipeline.Settlement{Verdict: pipeline.Refused, Reason: "this call did not redeem the voucher"}, nil
}

// Check implements pipeline.Checker, for the doctor command.
func (r *Rail) Check(context.Context) []pipeline.Check {
	return []pipeline.Check{pipeline.Checked("voucher ledger", r.Ledger, r.sync(), "create the directory")}
}
