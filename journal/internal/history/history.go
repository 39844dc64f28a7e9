// Package history notices a journal that has gone back in time, as after a restore or a failover.
//
// A database cannot tell that it is an old copy of itself. So each machine keeps a mark of its
// latest commits outside the journal, and refuses a journal that lacks them until an operator accepts it.
package history

import (
	"context"
	"fmt"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// Row runs a query that has one row, on the connection that is being checked.
type Row func(ctx context.Context, query string, args ...any) Scanner

// Scanner is a row of any driver.
type Scanner interface{ Scan(into ...any) error }

// state is the row of the history table.
type state struct {
	id         string
	acceptedAt int64
	refusal    string
}

func readState(ctx context.Context, row Row) (state, error) {
	var s state
	err := row(ctx, "SELECT id, accepted_at, refusal FROM history").Scan(&s.id, &s.acceptedAt, &s.refusal)
	return s, err
}

// Refusal says why a journal must not be used, and how to go on. It is a journal.ErrOutdated.
type Refusal struct {
	Reason string
	// Recorded says that the journal itself holds the reason, so that every node refuses it.
	Recorded bool
}

func (r *Refusal) Error() string { return r.Reason }

func (*Refusal) Unwrap() error { return journal.ErrOutdated }

var errReplaced = fmt.Errorf("%w: another journal has taken its place; restart this node to use that one", journal.ErrOutdated)

func wentBack(lacks string) *Refusal {
	return &Refusal{Reason: "it has gone back in time: it lacks " + lacks + ", so it may honour spent credit and revoked tokens. " +
		`Bring back the newer copy or, if that is lost, run "caddy agent-commerce accept-journal"`}
}

// Refuse is the write that makes every process refuse the journal, until an operator accepts it.
func Refuse(reason string) journal.Statement {
	return journal.Statement{SQL: "UPDATE history SET refusal = ? WHERE refusal = ''", Args: []any{reason}}
}

// Moved is the write that retires a file which has been copied to another place.
func Moved(to string, now time.Time) journal.Statement {
	return Refuse(fmt.Sprintf("copy-journal moved it to %s at %s, and it knows nothing of later sales. Use that journal or, "+
		`if the move was abandoned, run "caddy agent-commerce accept-journal FILE"`, to, now.UTC().Format(time.RFC3339)))
}

// Accept is the write that lifts a refusal, and voids every machine's earlier marks.
func Accept(now time.Time) journal.Statement {
	return journal.Statement{SQL: "UPDATE history SET accepted_at = ?, refusal = ''", Args: []any{now.UnixMilli()}}
}
