package journal

import "context"

// Backuper is a Store that can copy itself while it is in use.
type Backuper interface {
	// Backup writes a verified copy to a new file, and returns how many
	// transactions it holds. It leaves no file if it fails.
	Backup(ctx context.Context, path string) (transactions int, err error)
}

// Verifier is a Store that can look for damage in itself.
type Verifier interface {
	Verify(ctx context.Context) error
}
