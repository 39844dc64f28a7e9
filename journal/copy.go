package journal

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Read runs a query on one side of a copy. Store.Query is one.
type Read func(ctx context.Context, query string, args ...any) (*sql.Rows, error)

// Snapshotter is a Store that can be read as of one moment while it is in use.
type Snapshotter interface {
	Snapshot(ctx context.Context, use func(Read) error) error
}

// Verifier is a Store that can look for damage in itself.
type Verifier interface {
	Verify(ctx context.Context) error
}

// ErrTooBusy is the answer of a Verifier that has given up, so as not to harm a journal in heavy use.
var ErrTooBusy = errors.New("the journal is too busy to be read at one moment")

var createTable = regexp.MustCompile(`(?m)^CREATE TABLE (\w+)`)

// Tables lists the tables that hold records, and so leaves out that of the nodes.
func Tables() (tables []string) {
	scripts, _ := Migrations(0, Dialect{}) // they are embedded
	for _, found := range createTable.FindAllStringSubmatch(strings.Join(scripts, "\n"), -1) {
		if found[1] != "nodes" {
			tables = append(tables, found[1])
		}
	}
	return tables
}

// Copied is one table of a verified copy.
type Copied struct {
	Table string `json:"table"`
	Rows  int64  `json:"rows"`
}

// Copy inserts every record of one journal into an empty one, then reads both
// again and compares them. The caller keeps the copy only if there is no error.
func Copy(ctx context.Context, from, to Read, insert func(*Rows) error) (copied []Copied, err error) {
	for _, table := range Tables() {
		if err := readTable(ctx, from, table, insert); err != nil {
			return nil, fmt.Errorf("copying %s: %w", table, err)
		}
	}
	for _, table := range Tables() {
		var want, got digest
		if err = readTable(ctx, from, table, want.add); err == nil {
			err = readTable(ctx, to, table, got.add)
		}
		if err == nil && got != want {
			err = fmt.Errorf("the %d rows copied differ from the original's %d, so nothing was kept: was a command writing to the original?", got.rows, want.rows)
		}
		if err != nil {
			return nil, fmt.Errorf("verifying %s: %w", table, err)
		}
		copied = append(copied, Copied{table, got.rows})
	}
	return copied, nil
}

// Rows are all of a table's.
type Rows struct {
	*sql.Rows
	Table   string
	Columns []string
}

func readTable(ctx context.Context, read Read, table string, use func(*Rows) error) error {
	rows, err := read(ctx, "SELECT * FROM "+table)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }() // rows.Err reports what matters
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	if err := use(&Rows{rows, table, columns}); err != nil {
		return err
	}
	return rows.Err()
}

// Values returns the current row as any store can hold it.
func (r *Rows) Values() ([]any, error) {
	values, err := scanValues(r.Rows, len(r.Columns))
	for i, value := range values {
		switch value := value.(type) {
		case string:
			values[i] = Text(value)
		case []byte:
			if value == nil { // how SQLite's driver spells empty; NULL is an untyped nil
				values[i] = []byte{}
			}
		}
	}
	return values, err
}

// scanValues reads a row of so many columns, whatever their types.
func scanValues(rows *sql.Rows, columns int) ([]any, error) {
	values, into := make([]any, columns), make([]any, columns)
	for i := range values {
		into[i] = &values[i]
	}
	return values, rows.Scan(into...)
}

// digest is equal for two tables with the same rows, in whatever order.
type digest struct {
	rows int64
	sum  [4]uint64
}

func (d *digest) add(rows *Rows) error {
	for text := []byte(nil); rows.Next(); d.rows++ {
		values, err := rows.Values()
		if err != nil {
			return err
		}
		text = text[:0]
		for _, value := range values {
			start := len(text)
			if data, ok := value.([]byte); ok {
				text = append(append(text, "bytes "...), data...)
			} else {
				text = fmt.Appendf(text, "%T %[1]v", value)
			}
			text = binary.BigEndian.AppendUint64(text, uint64(len(text)-start))
		}
		hash := sha256.Sum256(text)
		for i, part := range slices.Collect(slices.Chunk(hash[:], 8)) {
			d.sum[i] += binary.BigEndian.Uint64(part)
		}
	}
	return nil
}
