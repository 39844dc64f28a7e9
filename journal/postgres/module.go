package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

const (
	defaultLease       = 10 * time.Second
	defaultConnections = 8
	connectTimeout     = 5 * time.Second
)

func init() { caddy.RegisterModule(Source{}) }

// Source configures a journal in a PostgreSQL schema, which any number of nodes can serve from.
type Source struct {
	// URL is a connection string. Give it as a placeholder, such as
	// {env.DATABASE_URL}, to keep its password out of the configuration.
	URL string `json:"url,omitempty"`
	// Lease is how long a node may be silent before others take over its open work. The default is 10s.
	Lease caddy.Duration `json:"lease,omitempty"`
	// MaxConnections is how many connections a node opens at most: one to
	// write, and the rest to read. The default is 8.
	MaxConnections int `json:"max_connections,omitempty"`
	journal.Budget

	config *pgx.ConnConfig
	logger *zap.Logger
	marks  string
	// onlyRead says that the command only reads, and readOnly that Find has seen that its role can do no more.
	onlyRead, readOnly bool
}

// CaddyModule implements caddy.Module.
func (Source) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.journals.postgres", New: func() caddy.Module { return new(Source) }}
}

// UnmarshalCaddyfile reads:
//
//	journal postgres <url> {
//		lease           <duration>
//		max_connections <count>
//		max_results     <size>
//	}
func (s *Source) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	if err := settings.Args(d, &s.URL); err != nil {
		return err
	}
	return settings.Block{
		"lease":           settings.Duration(&s.Lease),
		"max_connections": settings.Int(&s.MaxConnections, 2),
		"max_results":     settings.Size(&s.MaxResults),
	}.Parse(d)
}

// Provision reads the connection string without connecting.
func (s *Source) Provision(ctx caddy.Context) error {
	s.logger = ctx.Logger()
	s.Lease, s.MaxConnections = cmp.Or(s.Lease, caddy.Duration(defaultLease)), cmp.Or(s.MaxConnections, defaultConnections)
	switch {
	case s.URL == "":
		return errors.New("name the database: journal postgres {env.DATABASE_URL}")
	case time.Duration(s.Lease) < time.Second:
		return errors.New("lease must be 1s or more")
	case s.MaxConnections < 2:
		return errors.New("max_connections must be 2 or more")
	}
	url, err := caddy.NewReplacer().ReplaceOrErr(s.URL, true, false) // other braces may be a password's
	if err != nil {
		return fmt.Errorf("the connection string: %w", err)
	}
	s.config, err = parse(url)
	return err
}

// parse reads a connection string. Its errors quote none of it, since in a
// malformed one there is no telling which part is the password.
func parse(url string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(strings.TrimSpace(strings.TrimPrefix(url, "\uFEFF")))
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("the connection string names a file that cannot be read: %w", unreadable)
	}
	if err != nil || strings.Contains(config.Host+config.Database, "@") {
		return nil, errors.New("the connection string is malformed: write postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=verify-full, with the password percent-encoded")
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite // a standby's reads would lag
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe               // keeps nothing on a pooler's connections
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.RuntimeParams["application_name"] = "agent-commerce"
	return config, nil
}

var keySeed = maphash.MakeSeed()

// Key implements journal.Source. It changes with the settings, so that a reload
// can bring a new password, and means nothing outside this process.
func (s *Source) Key() string {
	return fmt.Sprintf("postgres %s %x", place(s.config), maphash.String(keySeed, fmt.Sprint(s.config.ConnString(), s.Lease, s.MaxConnections)))
}

func place(config *pgx.ConnConfig) string {
	return fmt.Sprintf("%s:%d/%s", config.Host, config.Port, config.Database)
}

// Find implements journal.Finder.
func (s *Source) Find(ctx context.Context) error {
	conn, err := pgx.ConnectConfig(ctx, s.findConfig())
	if err != nil {
		return fmt.Errorf("the journal at %s: %w", place(s.config), err)
	}
	defer func() { _ = conn.Close(ctx) }()
	version, err := schemaVersion(ctx, conn)
	if err == nil && version == 0 {
		return fmt.Errorf("there is no journal at %s: start the server first, or run this with its environment", place(s.config))
	}
	if err == nil && s.onlyRead {
		return s.checkRole(ctx, conn, version)
	}
	return err
}

// Open implements journal.Source. The store connects when it is first used, and again whenever it must.
func (s *Source) Open(context.Context) (journal.Store, error) {
	store := open(s.config, s.markFiles(), time.Duration(s.Lease), s.MaxConnections, s.logger)
	if s.readOnly {
		return store, store.stopWriting(s.findConfig())
	}
	return store, nil
}

var (
	_ journal.Source        = (*Source)(nil)
	_ journal.Finder        = (*Source)(nil)
	_ caddy.Provisioner     = (*Source)(nil)
	_ caddyfile.Unmarshaler = (*Source)(nil)
)
