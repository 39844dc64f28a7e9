package journal

import (
	"database/sql"
	"strings"
	"time"
)

// placeholders returns n question marks, separated by commas.
func placeholders(n int) string { return strings.Repeat(", ?", n)[2:] }

// flag is a bool as a column holds it.
func flag(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// millis is a time as a column holds it.
func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

// instant scans what millis wrote.
type instant struct{ to *time.Time }

func (i instant) Scan(value any) error {
	var ms sql.NullInt64
	err := ms.Scan(value)
	if ms.Int64 != 0 {
		*i.to = time.UnixMilli(ms.Int64).UTC()
	}
	return err
}

// live is the condition that a row has not expired. Its argument is the time.
const live = "(expires_at = 0 OR expires_at > ?)"
