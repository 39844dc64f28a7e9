package history

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// mark is what a machine knows to be in a journal. A copy holds all commits up to some moment, so
// one that has the latest has the earlier ones too.
type mark struct {
	// AcceptedAt is the journal's, when the mark was made.
	AcceptedAt int64 `json:"accepted_at"`
	// Witness and Writes are the machine's row in the witnesses table.
	Witness string `json:"witness"`
	Writes  int64  `json:"writes"`
	// Last is the latest commit of a transaction. A sale is its own proof, and so needs no count.
	Last journal.Revision `json:"last"`
}

// check returns a Refusal unless the journal holds the mark, or has been accepted since.
func (m mark) check(ctx context.Context, row Row, now state) error {
	if now.acceptedAt > m.AcceptedAt {
		return nil
	}
	if now.acceptedAt < m.AcceptedAt {
		return wentBack("all that was written since accept-journal ran at " + time.UnixMilli(m.AcceptedAt).UTC().Format(time.RFC3339))
	}
	var version int64
	err := row(ctx, "SELECT coalesce(max(version), 0) FROM transactions WHERE id = ?", m.Last.ID).Scan(&version)
	if err != nil {
		return fmt.Errorf("looking for the latest commit in transactions: %w", err)
	}
	if version < m.Last.Version {
		// The time, and not the id, since that opens the buyer's receipt.
		return wentBack("a commit of a sale that began at " + journal.IDTime(m.Last.ID).Format(time.RFC3339))
	}
	return m.checkCount(ctx, row)
}

func (m mark) checkCount(ctx context.Context, row Row) error {
	var writes int64
	if err := row(ctx, "SELECT coalesce(max(writes), 0) FROM witnesses WHERE id = ?", m.Witness).Scan(&writes); err != nil {
		return err
	}
	if writes < m.Writes {
		return wentBack("commits that it had acknowledged")
	}
	return nil
}

// Files says where a machine keeps its marks: in a folder for each journal, a file for each place at which it was used.
type Files struct {
	// Dir is empty if marks last only as long as the process.
	Dir string
	// Place is the journal's path or address.
	Place string
	// Movable says that the journal at a new place must hold what it held at the earlier ones.
	Movable bool
}

func (f Files) path(journalID string) string {
	name := hex.EncodeToString(journal.Key("place", f.Place)[:8])
	return filepath.Join(f.Dir, journalID, name+".json")
}

// load returns the mark for this place, or the zero mark.
func (f Files) load(journalID string) mark {
	if f.Dir == "" {
		return mark{}
	}
	return readMark(f.path(journalID))
}

// applicable returns the marks that the journal must hold. Those of other places count only on a first
// visit, since a copy that has been used on purpose, as in a restore drill, goes its own way.
func (f Files) applicable(now state) []mark {
	if own := f.load(now.id); own.Witness != "" {
		return []mark{own}
	}
	if f.Dir == "" || !f.Movable {
		return nil
	}
	var marks []mark
	folder := filepath.Dir(f.path(now.id))
	entries, _ := os.ReadDir(folder) // there is none before the first mark
	for _, entry := range entries {
		if other := readMark(filepath.Join(folder, entry.Name())); other.AcceptedAt == now.acceptedAt {
			marks = append(marks, other)
		}
	}
	return marks
}

// readMark returns the zero mark for a file that cannot be read, which then proves nothing.
func readMark(path string) mark {
	var m mark
	text, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(text, &m) != nil {
		return mark{}
	}
	return m
}

// save replaces the file in one step, so that a crash leaves the old mark or the new.
func (f Files) save(journalID string, m mark) error {
	if f.Dir == "" {
		return nil
	}
	path := f.path(journalID)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), "*.partial")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(json.MarshalWrite(file, m), file.Sync(), file.Close()); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return os.Rename(file.Name(), path)
}
