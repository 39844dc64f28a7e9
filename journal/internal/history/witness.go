package history

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// saveDelay is how long a commit may wait to be in the mark's file. No sale waits for that.
const saveDelay = time.Second

// Write commits statements to the journal, and does not tell the Witness.
type Write func([]journal.Statement) error

// Witness remembers one store's commits, and checks the store's connections against them.
type Witness struct {
	files Files
	write Write

	// flushing is held throughout a flush, so that Close waits for one.
	flushing sync.Mutex

	mu        sync.Mutex
	journalID string // empty until Begin
	mark      mark
	// lastIsNew says that mark.Last is not in the file yet.
	lastIsNew bool
	// uncounted says that the latest commit was not a transaction's, so only a count can prove it.
	uncounted bool
	timer     *time.Timer
	closed    bool
	saveErr   error
}

// NewWitness returns a witness that counts its writes through write.
func NewWitness(files Files, write Write) *Witness { return &Witness{files: files, write: write} }

// CheckReader returns a Refusal unless a connection sees the latest Count, as only the writer's server can.
func (w *Witness) CheckReader(ctx context.Context, row Row) error {
	w.mu.Lock()
	remembered := w.mark
	w.mu.Unlock()
	return remembered.checkCount(ctx, row)
}

// check returns a Refusal if the journal on a connection lacks something that this machine knows of.
func (w *Witness) check(ctx context.Context, row Row) (state, error) {
	w.mu.Lock()
	journalID := w.journalID
	remembered := w.mark
	w.mu.Unlock()

	now, err := readState(ctx, row)
	switch {
	case err != nil:
		return now, err
	case now.refusal != "":
		return now, &Refusal{Reason: now.refusal, Recorded: true}
	case journalID != "" && journalID != now.id:
		return now, errReplaced
	}
	for _, m := range append(w.files.applicable(now), remembered) {
		if err := m.check(ctx, row, now); err != nil {
			return now, err
		}
	}
	return now, nil
}

// Begin checks the connection that will write.
func (w *Witness) Begin(ctx context.Context, row Row) error {
	now, err := w.check(ctx, row)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.journalID == now.id && w.mark.AcceptedAt == now.acceptedAt {
		return nil
	}
	// One name for all of a machine's processes keeps the table from growing with each.
	name := w.files.load(now.id).Witness
	if name == "" {
		name = rand.Text()
	}
	w.journalID = now.id
	w.mark = mark{AcceptedAt: now.acceptedAt, Witness: name}
	w.lastIsNew = false
	return nil
}

// Saw notes a write that has been committed. Writes must be noted in the order of their commits.
func (w *Witness) Saw(statements []journal.Statement) {
	if len(statements) == 0 || statements[0].Expendable {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.uncounted = true
	for i := range statements {
		if written := statements[i].Writes; written.ID != "" {
			w.mark.Last = written
			w.lastIsNew = true
			w.uncounted = false
		}
	}
	if w.timer == nil && !w.closed {
		w.timer = time.AfterFunc(saveDelay, w.flush)
	}
}

// Count leaves a trace in the journal that no earlier copy of it has, and saves the mark.
func (w *Witness) Count(write Write) error {
	w.mu.Lock()
	before := w.mark
	w.mu.Unlock()

	var writes int64
	err := write([]journal.Statement{
		{
			SQL:  "INSERT INTO witnesses VALUES (?, 1) ON CONFLICT (id) DO UPDATE SET writes = witnesses.writes + 1",
			Args: []any{before.Witness}, Row: before.Witness, Expendable: true,
		},
		{SQL: "SELECT writes FROM witnesses WHERE id = ?", Args: []any{before.Witness}, Into: &writes},
	})
	if err != nil {
		return err
	}
	w.mu.Lock()
	if w.mark.AcceptedAt == before.AcceptedAt {
		w.mark.Writes = max(w.mark.Writes, writes)
	}
	w.mu.Unlock()
	w.save()
	return nil
}

func (w *Witness) flush() {
	w.flushing.Lock()
	defer w.flushing.Unlock()
	w.mu.Lock()
	pending := w.timer != nil
	uncounted := w.uncounted
	w.timer = nil
	w.uncounted = false
	w.mu.Unlock()
	if !pending {
		return
	}
	if uncounted {
		if err := w.Count(w.write); err == nil {
			return
		}
	}
	w.save()
}

// save writes the mark's file, and keeps what the machine's other processes have added to it.
func (w *Witness) save() {
	w.mu.Lock()
	journalID := w.journalID
	saved := w.mark
	lastIsNew := w.lastIsNew
	w.lastIsNew = false
	w.mu.Unlock()

	old := w.files.load(journalID)
	if old.AcceptedAt == saved.AcceptedAt && old.Witness == saved.Witness {
		saved.Writes = max(saved.Writes, old.Writes)
		if !lastIsNew {
			saved.Last = old.Last
		}
	}
	err := w.files.save(journalID, saved)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.saveErr = err
}

// Risks reports a mark that cannot be saved.
func (w *Witness) Risks() []journal.Risk {
	w.flush()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.saveErr == nil {
		return nil
	}
	return []journal.Risk{{
		Name:   "journal mark",
		Detail: "after a restart, this machine cannot tell an older copy of the journal: " + w.saveErr.Error(),
		Remedy: "give Caddy a data directory that it can write, and that outlasts it",
	}}
}

// Close saves the mark. The store must still take writes.
func (w *Witness) Close() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.flush()
}
