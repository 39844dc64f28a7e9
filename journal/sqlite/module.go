package sqlite

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

func init() { caddy.RegisterModule(Source{}) }

// Source configures a journal in a SQLite file. One process serves from a file.
type Source struct {
	// Path is the file, on a local disk. The default is
	// agent_commerce/journal.db under Caddy's data directory.
	Path string `json:"path,omitempty"`
	journal.Budget

	marks    string
	onlyRead bool
}

// CaddyModule implements caddy.Module.
func (Source) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.journals.sqlite", New: func() caddy.Module { return new(Source) }}
}

// UnmarshalCaddyfile reads:
//
//	journal sqlite [<path>] {
//		max_results <size>
//	}
func (s *Source) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	d.Args(&s.Path)
	if d.NextArg() {
		return d.Err("write: journal sqlite PATH")
	}
	return settings.Block{"max_results": settings.Size(&s.MaxResults)}.Parse(d)
}

// Provision resolves the path without opening it.
func (s *Source) Provision(caddy.Context) (err error) {
	if s.Path == "" {
		s.Path = filepath.Join(caddy.AppDataDir(), "agent_commerce", "journal.db")
	}
	if s.Path, err = caddy.NewReplacer().ReplaceOrErr(s.Path, true, true); err != nil {
		return fmt.Errorf("journal path: %w", err)
	}
	if info, err := os.Stat(s.Path); s.Path == ":memory:" || err == nil && info.IsDir() {
		return fmt.Errorf("journal path %s: name a file on disk, such as commerce.db", s.Path)
	}
	s.Path, err = filepath.Abs(s.Path)
	return err
}

// Key implements journal.Source.
func (s *Source) Key() string { return "sqlite " + s.Path }

// Find implements journal.Finder.
func (s *Source) Find(context.Context) error {
	info, err := os.Stat(s.Path)
	if errors.Is(err, os.ErrNotExist) || err == nil && info.Size() == 0 {
		return fmt.Errorf("there is no journal at %s: start the server first, or run this as its user, in its directory and with its environment", s.Path)
	}
	return err
}

// Open implements journal.Source.
func (s *Source) Open(ctx context.Context) (journal.Store, error) {
	if s.onlyRead && isBackup(s.Path) {
		return openBackup(ctx, s.Path)
	}
	return open(ctx, s.Path, s.marks)
}

var (
	_ journal.Source        = (*Source)(nil)
	_ journal.Finder        = (*Source)(nil)
	_ caddy.Provisioner     = (*Source)(nil)
	_ caddyfile.Unmarshaler = (*Source)(nil)
)
