// Package pgtest runs real PostgreSQL servers on loopback, for tests and the benchmark.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/loopback"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/need"
)

// URLVariable names a server for Schema to use, as a postgres:// URL, instead of starting one.
const URLVariable = "AGENT_COMMERCE_POSTGRES_URL"

// nobody is whom the server runs as for root, which PostgreSQL refuses.
const nobody = 65534

var errNotInstalled = errors.New("initdb is neither on the PATH nor under /usr/lib/postgresql")

// Programs returns the folder of the server's programs.
func Programs() (string, error) {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		initdb, err = filepath.EvalSymlinks(initdb) // not every program need have a link
		return filepath.Dir(initdb), err
	}
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); debian != nil {
		return filepath.Dir(debian[len(debian)-1]), nil
	}
	return "", errNotInstalled
}

// Server is a database cluster in a temporary folder. It ends with this process, however that ends.
type Server struct {
	URL, Password string

	bin, dir string
	port     loopback.Port
	janitor  *exec.Cmd
	lifeline io.Closer
}

// Start makes a cluster and starts it. Settings are lines of postgresql.conf.
func Start(settings ...string) (*Server, error) {
	return start(rand.Text(), (*Server).initialize, settings)
}

// start runs a server on the files that fill makes.
func start(password string, fill func(*Server) error, settings []string) (_ *Server, err error) {
	s := &Server{Password: password}
	if s.bin, err = Programs(); err != nil {
		return nil, err
	}
	if s.port, err = loopback.Reserve(); err != nil {
		return nil, err
	}
	s.URL = "postgres://commerce:" + s.Password + "@" + loopback.Addr(s.port.Number) + "/postgres?sslmode=disable"
	if s.dir, err = os.MkdirTemp("", "pgtest"); err != nil {
		return nil, err
	}
	if os.Getuid() == 0 {
		if err := os.Chown(s.dir, nobody, nobody); err != nil {
			return nil, err
		}
	}
	s.janitor = s.command("sh", "-c", `trap '' INT TERM; read _; "$0" stop -m immediate; rm -rf "$1"`, filepath.Join(s.bin, "pg_ctl"), s.dir)
	if s.lifeline, err = s.janitor.StdinPipe(); err != nil {
		return nil, err
	}
	if err := s.janitor.Start(); err != nil {
		return nil, err
	}
	if err = fill(s); err == nil {
		err = s.launch(settings)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) initialize() error {
	if err := os.WriteFile(filepath.Join(s.dir, "password"), []byte(s.Password), 0o644); err != nil {
		return err
	}
	return s.run("initdb", "--no-sync", "--no-locale", "--encoding=UTF8", "--username=commerce", "--auth=scram-sha-256", "--pwfile=password")
}

func (s *Server) launch(settings []string) error {
	conf := fmt.Sprintf("listen_addresses = '127.0.0.1'\nport = %d\nunix_socket_directories = ''\nmax_connections = 300\n%s\n", s.port.Number, strings.Join(settings, "\n"))
	if err := os.WriteFile(filepath.Join(s.dir, "data", "postgresql.auto.conf"), []byte(conf), 0o600); err != nil {
		return err
	}
	return s.Resume()
}

// Crash stops the server without a checkpoint or a word to its clients.
func (s *Server) Crash() error { return s.run("pg_ctl", "stop", "--mode=immediate") }

// Resume starts a server that has crashed, and waits until it accepts connections.
func (s *Server) Resume() error { return s.run("pg_ctl", "start", "--log=log", "--timeout=120") }

// Close stops the server and deletes its files.
func (s *Server) Close() {
	_ = s.lifeline.Close()
	_ = s.janitor.Wait()
	s.port.Release()
}

func (s *Server) run(program string, args ...string) error {
	if output, err := s.command(filepath.Join(s.bin, program), args...).CombinedOutput(); err != nil {
		log, _ := os.ReadFile(filepath.Join(s.dir, "log")) // absent until the first start
		return fmt.Errorf("%s: %w\n%s%s", program, err, output, log[max(0, len(log)-2000):])
	}
	return nil
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	if os.Getuid() == 0 {
		program, args = "setpriv", append([]string{fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups", program}, args...)
	}
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), "PGDATA="+filepath.Join(s.dir, "data"))
	return cmd
}

// New starts a server for a test that will crash it.
func New(t testing.TB, settings ...string) *Server {
	t.Helper()
	s, err := Start(settings...)
	check(t, err)
	t.Cleanup(s.Close)
	return s
}

var shared = sync.OnceValues(func() (*Server, error) {
	if named := os.Getenv(URLVariable); named != "" {
		return &Server{URL: named}, nil
	}
	return Start()
})

// Schema returns the URL of an empty schema, on a server that tests share.
func Schema(t testing.TB) string {
	t.Helper()
	server, err := shared()
	check(t, err)
	u, err := url.Parse(server.URL)
	check(t, err)
	name := "test_" + strings.ToLower(rand.Text())
	Exec(t, server.URL, "CREATE SCHEMA "+name)
	t.Cleanup(func() { Exec(t, server.URL, "DROP SCHEMA "+name+" CASCADE") })
	query := u.Query()
	query.Set("search_path", name)
	u.RawQuery = query.Encode()
	return u.String()
}

// Exec runs SQL on a connection of its own.
func Exec(t testing.TB, url, sql string) {
	t.Helper()
	ctx := context.Background() // also used after the test's own has ended
	conn, err := pgx.Connect(ctx, url)
	check(t, err)
	defer func() { _ = conn.Close(ctx) }()
	_, err = conn.Exec(ctx, sql)
	check(t, err)
}

func check(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, errNotInstalled) {
		need.Missing(t, "PostgreSQL: "+err.Error())
	}
	if err != nil {
		t.Fatal(err)
	}
}

// OwnFolder makes a folder that belongs to the server's user, as a tablespace needs, and returns its path.
func (s *Server) OwnFolder(t testing.TB, parent string) string {
	t.Helper()
	path := filepath.Join(parent, "tablespace")
	check(t, s.command("mkdir", path).Run())
	return path
}
