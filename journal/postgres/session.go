package postgres

import (
	"context"
	"encoding/binary"
	"hash/crc64"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// migrateTimeout bounds connecting, which may include a migration.
const migrateTimeout = time.Minute

const (
	// Writes find rows by key. A plan made while a table was small must not scan it once it is large.
	tuning = `SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
		SET lock_timeout = '2s'; SET application_name = 'agent-commerce writer'`

	// prologue begins every batch. All nodes lock a batch's rows in one order, so two batches cannot deadlock.
	prologue = "SELECT set_config('synchronous_commit', " + synchronous + ", true), count(pg_advisory_xact_lock(key)) FROM unnest($1::bigint[]) key"

	// eviction rolls back the batch of a node that was paused or cut off while sending it.
	eviction = `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE datname = current_database() AND usename = current_user AND application_name = 'agent-commerce writer'
		AND wait_event = 'ClientRead' AND xact_start < clock_timestamp() - interval '2s'`
)

var (
	binaryFormat = []int16{pgtype.BinaryFormatCode}
	lockHash     = crc64.MakeTable(crc64.ECMA)
)

// session is the writer's connection, with the statements prepared on it.
type session struct {
	conn     *pgconn.PgConn
	prepared map[string]*pgconn.StatementDescription
	prologue *pgconn.StatementDescription
	// Scratch space for one statement's arguments.
	values [][]byte
	buffer []byte
}

func newSession(config *pgx.ConnConfig) (*session, error) {
	ctx, cancel := context.WithTimeout(context.Background(), migrateTimeout)
	defer cancel()
	conn, err := connect(ctx, config)
	if err != nil {
		return nil, err
	}
	s := &session{conn: conn.PgConn(), prepared: map[string]*pgconn.StatementDescription{}, buffer: make([]byte, 0, 4096)}
	if _, err = conn.Exec(ctx, tuning); err == nil {
		s.prologue, err = s.conn.Prepare(ctx, "prologue", prologue, nil)
	}
	if err != nil {
		_ = conn.Close(ctx)
		return nil, err
	}
	return s, nil
}

// send runs a batch as one transaction, in one round trip. With an error comes
// the write at which it arose, or -1, and that write's refusal if it is one.
func (s *session) send(batch []*write) (culprit int, refusal, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()

	var pipeline pgconn.Batch
	pipeline.ExecStatement(s.prologue, [][]byte{s.locks(batch)}, nil, binaryFormat)
	for i, request := range batch {
		for _, statement := range request.statements {
			prepared, err := s.prepare(ctx, statement)
			if err != nil {
				return i, nil, err
			}
			pipeline.ExecStatement(prepared, s.encode(statement.Args...), binaryFormat, binaryFormat)
		}
	}

	results := s.conn.ExecBatch(ctx, &pipeline)
	if !succeeded(results, nil) {
		return -1, nil, results.Close()
	}
	for i, request := range batch {
		for _, statement := range request.statements {
			if succeeded(results, statement.Into) {
				continue
			}
			if err = results.Close(); sqlState(err) == refused {
				refusal = statement.Refusal
			}
			return i, refusal, err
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

// locks returns the prologue's argument: the batch's rows, as a sorted array of numbers.
func (s *session) locks(batch []*write) []byte {
	var keys []int64
	for _, request := range batch {
		for _, statement := range request.statements {
			if statement.Row != nil {
				keys = append(keys, int64(crc64.Checksum(s.encode(statement.Row)[0], lockHash)))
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
	return append(array, '}')
}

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
		if statement.Into == nil {
			sql += " RETURNING 1"
		}
		sql = "WITH changed (value) AS (" + sql + ") SELECT coalesce((SELECT value FROM changed LIMIT 1), journal_refuse())"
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
	prepared, err := s.conn.Prepare(ctx, "s"+strconv.Itoa(len(s.prepared)), sql, types)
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
			s.buffer = append(s.buffer, journal.Text(arg)...)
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
