package sqlite

import (
	"errors"
	"fmt"

	"modernc.org/libc"
	"modernc.org/libc/sys/types"
	sqlite3 "modernc.org/sqlite/lib"
)

// conn is the writer's connection, for one goroutine at a time. It calls SQLite itself, because the
// database/sql driver takes a mutex and an allocation for each argument: a third of a statement's cost.
type conn struct {
	tls      *libc.TLS
	db       uintptr
	prepared map[string]uintptr
}

// outcome is what a statement came to.
type outcome struct {
	// changed says whether an INSERT, UPDATE or DELETE changed any row.
	changed bool
	// found says whether it returned any, and value is the first one's first column.
	found bool
	value int64
}

func connect(path string) (*conn, error) {
	c := &conn{tls: libc.NewTLS(), prepared: map[string]uintptr{}}
	var err error
	c.db, err = c.create(path, func(path, db uintptr) int32 {
		return sqlite3.Xsqlite3_open_v2(c.tls, path, db, sqlite3.SQLITE_OPEN_READWRITE|sqlite3.SQLITE_OPEN_NOMUTEX|sqlite3.SQLITE_OPEN_EXRESCODE, 0)
	})
	if err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

// create calls a C function that takes a text and stores a handle.
func (c *conn) create(text string, call func(text, handle uintptr) int32) (uintptr, error) {
	cText, err := libc.CString(text)
	if err != nil {
		return 0, err
	}
	defer libc.Xfree(c.tls, cText)
	handle := c.tls.Alloc(8)
	defer c.tls.Free(8)
	err = c.failure(call(cText, handle))
	return libc.AtomicLoadPUintptr(handle), err
}

func (c *conn) failure(code int32) error {
	switch {
	case code == sqlite3.SQLITE_OK:
		return nil
	case c.db == 0:
		return fmt.Errorf("%s (%d)", libc.GoString(sqlite3.Xsqlite3_errstr(c.tls, code)), code)
	}
	return fmt.Errorf("%s (%d)", libc.GoString(sqlite3.Xsqlite3_errmsg(c.tls, c.db)), code)
}

// run runs one statement to its end.
func (c *conn) run(sql string, args ...any) (result outcome, err error) {
	statement, ok := c.prepared[sql]
	if !ok {
		statement, err = c.create(sql, func(sql, statement uintptr) int32 {
			return sqlite3.Xsqlite3_prepare_v3(c.tls, c.db, sql, -1, sqlite3.SQLITE_PREPARE_PERSISTENT, statement, 0)
		})
		if err != nil {
			return result, err
		}
		c.prepared[sql] = statement
	}
	memory, err := c.bind(statement, args)
	defer libc.Xfree(c.tls, memory)
	if err != nil {
		return result, err
	}
	for sqlite3.Xsqlite3_step(c.tls, statement) == sqlite3.SQLITE_ROW {
		if !result.found {
			result.found, result.value = true, sqlite3.Xsqlite3_column_int64(c.tls, statement, 0)
		}
	}
	result.changed = sqlite3.Xsqlite3_changes(c.tls, c.db) > 0
	return result, c.failure(sqlite3.Xsqlite3_reset(c.tls, statement)) // which repeats a step's error
}

// bind sets all of a statement's parameters, and returns the C memory that holds their bytes.
func (c *conn) bind(statement uintptr, args []any) (memory uintptr, err error) {
	if wanted := int(sqlite3.Xsqlite3_bind_parameter_count(c.tls, statement)); wanted != len(args) {
		return 0, fmt.Errorf("a statement has %d parameters and %d arguments", wanted, len(args))
	}
	size := 1 // an empty text needs an address too, or it would be NULL
	for _, arg := range args {
		switch arg := arg.(type) {
		case string:
			size += len(arg)
		case []byte:
			size += len(arg)
		}
	}
	if memory = libc.Xmalloc(c.tls, types.Size_t(size)); memory == 0 {
		return 0, errors.New("out of memory")
	}
	room, used := libc.GoBytes(memory, size), 0
	for i := 0; i < len(args) && err == nil; i++ {
		parameter, at := int32(i+1), memory+uintptr(used)
		switch arg := args[i].(type) {
		case int64:
			err = c.failure(sqlite3.Xsqlite3_bind_int64(c.tls, statement, parameter, arg))
		case string:
			used += copy(room[used:], arg)
			err = c.failure(sqlite3.Xsqlite3_bind_text(c.tls, statement, parameter, at, int32(len(arg)), sqlite3.SQLITE_STATIC))
		case []byte:
			if used += copy(room[used:], arg); arg == nil {
				at = 0
			}
			err = c.failure(sqlite3.Xsqlite3_bind_blob(c.tls, statement, parameter, at, int32(len(arg)), sqlite3.SQLITE_STATIC))
		case nil:
			err = c.failure(sqlite3.Xsqlite3_bind_null(c.tls, statement, parameter))
		default:
			err = fmt.Errorf("a statement's argument is a %T", arg)
		}
	}
	return memory, err
}

func (c *conn) close() error {
	defer c.tls.Close()
	for _, statement := range c.prepared {
		sqlite3.Xsqlite3_finalize(c.tls, statement) // its result only repeats the last step's
	}
	return c.failure(sqlite3.Xsqlite3_close(c.tls, c.db))
}
