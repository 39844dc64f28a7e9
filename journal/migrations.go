package journal

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"
)

//go:embed migrations/*.sql
var migrationFiles embed.FS

// Dialect spells the few things in the schema that differ between stores.
type Dialect struct {
	// Bytes is the type for binary data, and ID the one for text that sorts by byte.
	Bytes, ID string
	// Clustered follows a table whose small rows are best kept in primary-key order.
	Clustered string
}

// Migrations returns the scripts that take a journal from a schema version to
// the current one, which is version plus their number. An empty journal has version 0.
func Migrations(version int, d Dialect) ([]string, error) {
	names, err := fs.Glob(migrationFiles, "migrations/*.sql")
	if err != nil {
		return nil, err
	}
	if version > len(names) {
		return nil, fmt.Errorf("the journal has schema version %d and this build knows only up to %d: use a newer build", version, len(names))
	}
	spell := strings.NewReplacer("{bytes}", d.Bytes, "{id}", d.ID, "{clustered}", d.Clustered)
	var scripts []string
	for _, name := range names[version:] {
		script, err := migrationFiles.ReadFile(name)
		if err != nil {
			return nil, err
		}
		scripts = append(scripts, spell.Replace(string(script)))
	}
	return scripts, nil
}
