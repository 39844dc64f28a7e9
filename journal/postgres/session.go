package postgres

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc64"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/queue"
)

// sessionTimeout bounds connecting, and then readying the session.
const sessionTimeout = time.Minute

// writerName is the application_name of a node's writing connection.
const writerName = "agent-commerce writer"

// eviction rolls back the batch of a node that was paused or cut off while sending it.
const eviction = `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
	WHERE datname = current_database() AND usename = current_user AND application_name = '` + writerName + `'
	AND wait_event = 'ClientRead' AND xact_start < clock_timestamp() - interval '2s'`

var (
	binaryFormat = []int16{pgtype.BinaryFormatCode}
	lockHash     = crc64.MakeTable(crc64.ECMA)
)

// session is one connection of the writer.
type session struct {
	id   string
	conn *pgconn.PgConn
	// pooled says that each batch may run on another of a pooler's connections, where nothing is prepared.
	pooled   bool
	prepared map[string]*pgconn.StatementDescription
	// Scratch space for one statement's arguments.
	values [][]byte
	buffer []byte
}

// newSession connects, and fences off the writer's previous session, if it has had one.
func (w *writer) newSession() (*session, error) {
	ctx, cancel := context.WithTimeout(context.Background(), sessionTimeout)
	defer cancel()
	primary, err := findPrimary(ctx, w.config)
	if err != nil {
		return nil, err
	}
	config := primary.config.Copy()
	config.RuntimeParams["application_name"] = writerName
	conn, err := connect(ctx, config)
	if err != nil {
		return nil, err
	}
	ctx, cancel = context.WithTimeout(context.Background(), sessionTimeout) // a migration may have used up the first
	defer cancel()
	s := &session{id: rand.Text(), conn: conn.PgConn(), prepared: map[string]*pgconn.StatementDescription{}, buffer: make([]byte, 0, 4096)}
	// A pooler greets its clients with a process id of its own making.
	err = conn.QueryRow(ctx, "SELECT pg_backend_pid() <> $1::bigint", s.conn.PID()).Scan(&s.pooled)
	if err == nil {
		err = w.admit(ctx, conn)
	}
	if err == nil && w.sessionID != "" {
		err = s.fence(w.sessionID)
	}
	if err == nil {
		// If this server has just been promoted, the count is what the former primary lacks.
		err = w.witness.Count(s.write)
	}
	if err != nil {
		_ = conn.Close(ctx)
		return nil, err
	}
	w.primary.Store(&primary)
	return s, nil
}

// fence waits for a batch that another session is still committing, and refuses any that is
// still on its way. A write that was given up could otherwise land after recovery had looked for it.
func (s *session) fence(other string) error {
	return s.write([]journal.Statement{
		{SQL: "INSERT INTO journal_fences VALUES (?, " + clock + ") ON CONFLICT DO NOTHING", Args: []any{other}, Row: other},
	})
}

// write commits statements by themselves, before the session takes batches.
func (s *session) write(statements []journal.Statement) error {
	_, _, err := s.send([]*queue.Write{{Statements: statements}})
	if sqlState(err) == lockTimeout {
		s.evictStalled() // for the next attempt
	}
	return err
}

// prologue begins every batch. Its settings end with the transaction, so a pooler can neither lose nor leak them.
func (s *session) prologue(batch []*queue.Write) []journal.Statement {
	return []journal.Statement{
		// A statement must see what was committed while it waited for its lock.
		{SQL: "SET transaction_isolation = 'read committed'"},
		// Writes find rows by key. A plan made while a table was small must not scan it once it is large.
		{SQL: "SELECT " + synchronous + `, set_config('lock_timeout', '2s', true), set_config('plan_cache_mode', 'force_generic_plan', true),
			set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true)`},
		{SQL: barrier(batch)},
		// A newer node may have migrated the journal since this session began, or any node found commits missing.
		{
			SQL:  "SELECT 1 FROM journal_version, history WHERE version > ? OR refusal <> ''",
			Args: []any{int64(journal.Format())}, Expect: journal.FindsNothing,
		},
		// All nodes lock a batch's rows in one order, so two batches cannot deadlock.
		{SQL: "SELECT count(pg_advisory_xact_lock(key)) FROM unnest(CAST(? AS BIGINT[])) key", Args: []any{s.locks(batch)}},
		{SQL: "SELECT 1 FROM journal_fences WHERE session = ?", Args: []any{s.id}, Expect: journal.FindsNothing},
	}
}

// barrier takes the lock that all batches share, unless this one must run alone.
func barrier(batch []*queue.Write) string {
	const key = "(hashtext('agent-commerce barrier'), hashtext(current_schema()))"
	for _, write := range batch {
		if slices.ContainsFunc(write.Statements, func(s journal.Statement) bool { return s.Barrier }) {
			return "SELECT pg_advisory_xact_lock" + key
		}
	}
	return "SELECT pg_advisory_xact_lock_shared" + key
}

// send runs a batch as one transaction, in one round trip. With an error comes
// the write at which it arose, or -1, and that write's refusal if it is one.
func (s *session) send(batch []*queue.Write) (culprit int, refusal, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()

	batch = append([]*queue.Write{{Statements: s.prologue(batch)}}, batch...)
	var pipeline pgconn.Batch
	for i, request := range batch {
		for _, statement := range request.Statements {
			prepared, err := s.prepare(ctx, statement)
			switch {
			case err != nil:
				return i - 1, nil, err
			case s.pooled:
				pipeline.ExecParams(prepared.SQL, s.encode(statement.Args...), prepared.ParamOIDs, binaryFormat, binaryFormat)
			default:
				pipeline.ExecStatement(prepared, s.encode(statement.Args...), binaryFormat, binaryFormat)
			}
		}
	}

	results := s.conn.ExecBatch(ctx, &pipeline)
	for i, request := range batch {
		for _, statement := range request.Statements {
			if succeeded(results, statement.Into) {
				continue
			}
			if err = results.Close(); sqlState(err) == refused {
				refusal = statement.Refusal
			}
			return i - 1, refusal, err
		}
	}
	return -1, nil, results.Close()
}

// succeeded reads the next statement's result.
func succeeded(results *pgconn.MultiResultReader, into *int64) bool {
	if !results.NextResult() {
		return false
	}
	result := results.ResultReader()
	if into != nil && result.NextRow() {
		*into = int64(binary.BigEndian.Uint64(result.Values()[0]))
	}
	_, err := result.Close()
	return err == nil
}

// locks returns the batch's rows and the session itself, as a sorted array of numbers.
func (s *session) locks(batch []*queue.Write) string {
	keys := []int64{s.lockKey(s.id)}
	for _, request := range batch {
		for _, statement := range request.Statements {
			if statement.Row != nil {
				keys = append(keys, s.lockKey(statement.Row))
			}
		}
	}
	slices.Sort(keys)
	array := []byte{'{'}
	for i, key := range slices.Compact(keys) {
		if i > 0 {
			array = append(array, ',')
		}
		array = strconv.AppendInt(array, key, 10)
	}
	return string(append(array, '}'))
}

func (s *session) lockKey(row any) int64 { return int64(crc64.Checksum(s.encode(row)[0], lockHash)) }

// prepare costs a round trip the first time that a session meets a statement.
func (s *session) prepare(ctx context.Context, statement journal.Statement) (*pgconn.StatementDescription, error) {
	if prepared := s.prepared[statement.SQL]; prepared != nil {
		return prepared, nil
	}
	sql := numbered(statement.SQL)
	switch {
	case statement.Expect == journal.FindsNothing:
		sql = "SELECT journal_refuse() WHERE EXISTS (" + sql + ")"
	case statement.Expect == journal.ChangesARow:
		sql = "WITH changed AS (" + sql + " RETURNING 1) SELECT journal_refuse() WHERE NOT EXISTS (SELECT FROM changed)"
	}
	// The server infers only the type of a nil. Left to itself, it could take a time for a 32-bit number.
	types := make([]uint32, len(statement.Args))
	for i, arg := range statement.Args {
		switch arg.(type) {
		case int64:
			types[i] = pgtype.Int8OID
		case string:
			types[i] = pgtype.TextOID
		case []byte:
			types[i] = pgtype.ByteaOID
		}
	}
	var name string
	if !s.pooled {
		// By its text, so that behind a pooler that has passed for the server, a name is never another node's statement.
		name = fmt.Sprintf("%.16x", sha256.Sum256([]byte(sql)))
	}
	prepared, err := s.conn.Prepare(ctx, name, sql, types)
	if err == nil {
		s.prepared[statement.SQL] = prepared
	}
	return prepared, err
}

// encode returns arguments in the binary format, valid until its next call. Only nil is NULL.
func (s *session) encode(args ...any) [][]byte {
	clear(s.values)
	s.values, s.buffer = s.values[:0], s.buffer[:0]
	for _, arg := range args {
		start := len(s.buffer)
		switch arg := arg.(type) {
		case int64:
			s.buffer = binary.BigEndian.AppendUint64(s.buffer, uint64(arg))
		case string:
			s.buffer = append(s.buffer, db.Text(arg)...)
		case []byte:
			s.values = append(s.values, arg)
			continue
		default:
			s.values = append(s.values, nil)
			continue
		}
		s.values = append(s.values, s.buffer[start:])
	}
	return s.values
}

func (s *session) evictStalled() {
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	_ = s.conn.Exec(ctx, eviction).Close() // if it fails, the batch waits again
}
