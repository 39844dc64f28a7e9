package testbed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
)

// Caddy is one Caddy server, which keeps its ports and files across restarts.
type Caddy struct {
	URL, URL2 string // {$SITE} and {$SITE2}
	AdminURL  string
	Config    string // the path of its Caddyfile
	Home      string // holds its data and configuration directories
	Program   string // if set, another build of Caddy to run instead of the test binary

	bed     *Bed
	process *os.Process
	exited  chan struct{}
	exitErr error // valid once exited is closed
}

// NewCaddy prepares another server in the same world, with its own ports and data directory.
func (b *Bed) NewCaddy() *Caddy {
	b.t.Helper()
	c := &Caddy{bed: b, URL: "http://" + b.FreeAddr(), URL2: "http://" + b.FreeAddr(), AdminURL: "http://" + b.FreeAddr(), Home: b.t.TempDir()}
	// The Caddyfile lies in Dir, so that a relative path means the same from the file and from the process.
	c.Config = filepath.Join(b.Dir, "Caddyfile."+filepath.Base(c.Home))
	b.t.Cleanup(c.cleanUp)
	return c
}

// globalBlock matches the start of a Caddyfile that has global options.
var globalBlock = regexp.MustCompile(`\A\x{FEFF}?(?:\s*#.*\n)*\s*\{[ \t]*\r?\n`)

// Configure writes the Caddyfile, adding global options that keep Caddy on loopback and away from certificates.
func (c *Caddy) Configure(caddyfile string) {
	c.bed.t.Helper()
	if c.bed.Database != "" {
		caddyfile = strings.ReplaceAll(caddyfile, "journal sqlite {$JOURNAL}", c.bed.postgresJournal())
	}
	const options = "\tdefault_bind 127.0.0.1\n\tauto_https off\n"
	if start := globalBlock.FindString(caddyfile); start != "" {
		caddyfile = start + options + caddyfile[len(start):]
	} else {
		caddyfile = "{\n" + options + "}\n" + caddyfile
	}
	check(c.bed.t, os.WriteFile(c.Config, []byte(caddyfile), 0o600))
}

// Start runs Caddy on a Caddyfile, and waits until it serves.
func (c *Caddy) Start(caddyfile string) {
	c.bed.t.Helper()
	check(c.bed.t, c.TryStart(caddyfile))
}

// TryStart is Start for a Caddy that may refuse. The error holds its log.
func (c *Caddy) TryStart(caddyfile string) error {
	c.bed.t.Helper()
	c.Configure(caddyfile)
	return c.launch()
}

// Restart runs Caddy again on the same Caddyfile, stopping it first if it still runs.
func (c *Caddy) Restart() {
	c.bed.t.Helper()
	if c.running() {
		c.Stop()
	}
	check(c.bed.t, c.launch())
}

// Reload loads a Caddyfile into the running server, even if it has not changed.
func (c *Caddy) Reload(caddyfile string) {
	c.bed.t.Helper()
	check(c.bed.t, c.TryReload(caddyfile))
}

// TryReload is Reload for a Caddyfile that may be refused.
func (c *Caddy) TryReload(caddyfile string) error {
	c.bed.t.Helper()
	c.Configure(caddyfile)
	text, err := os.ReadFile(c.Config)
	check(c.bed.t, err)
	res := c.bed.Send(buyer.NewRequest(http.MethodPost, c.AdminURL+"/load", string(text)).
		WithHeader("Content-Type", "text/caddyfile").
		WithHeader("Cache-Control", "must-revalidate"))
	c.bed.Eventually("the old listeners to close", func() bool { return !sharedPort(c.URL, c.URL2, c.AdminURL) })
	// Caddy writes the adapter's warnings first, and so has sent 200 before it can fail.
	if res.Status != http.StatusOK || bytes.Contains(res.Body, []byte(`{"error":`)) {
		return fmt.Errorf("reloading: %s", res.Body)
	}
	return nil
}

// Stop sends SIGTERM and waits for a clean exit.
func (c *Caddy) Stop() {
	c.bed.t.Helper()
	c.Signal(syscall.SIGTERM)
	check(c.bed.t, c.Wait())
}

// Kill is kill -9.
func (c *Caddy) Kill() {
	c.bed.t.Helper()
	c.Signal(os.Kill)
	<-c.exited
}

// Signal sends a signal and does not wait.
func (c *Caddy) Signal(signal os.Signal) {
	c.bed.t.Helper()
	check(c.bed.t, c.process.Signal(signal))
}

// Wait waits for the process to end, and reports an exit status other than 0.
func (c *Caddy) Wait() error {
	c.bed.t.Helper()
	eventually(c.bed.t, "Caddy to exit", func() bool { return !c.running() })
	return c.exitErr
}

// PID returns the process id.
func (c *Caddy) PID() int { return c.process.Pid }

// Logs returns all that the server has printed, across restarts.
func (c *Caddy) Logs() string {
	logs, _ := os.ReadFile(c.logPath()) // absent until the first start
	return string(logs)
}

func (c *Caddy) logPath() string { return filepath.Join(c.Home, "caddy.log") }

func (c *Caddy) launch() error {
	t := c.bed.t
	t.Helper()
	if c.running() {
		t.Fatal("Caddy is already running")
	}
	logs, err := os.OpenFile(c.logPath(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	check(t, err)
	defer func() { _ = logs.Close() }()
	cmd := c.command(context.Background(), roleServer, "run", "--config", c.Config)
	cmd.Stdout, cmd.Stderr = logs, logs
	_, err = cmd.StdinPipe() // held open by cmd: see exitWithParent
	check(t, err)
	check(t, cmd.Start())
	exited := make(chan struct{})
	c.process, c.exited = cmd.Process, exited
	go func() {
		c.exitErr = cmd.Wait()
		close(exited)
	}()

	// The admin API shows a configuration only once all of its apps have started.
	eventually(t, "Caddy to start", func() bool {
		res, err := buyer.NewRequest(http.MethodGet, c.AdminURL+"/config/", "").Send(t.Context())
		return !c.running() || err == nil && res.Body.At("apps") != nil
	})
	if !c.running() {
		return errors.Join(c.exitErr, errors.New("Caddy did not start:\n"+c.Logs()))
	}
	return nil
}

func (c *Caddy) running() bool {
	select {
	case <-c.exited:
		return false
	default:
		return c.process != nil
	}
}

func (c *Caddy) command(ctx context.Context, role string, args ...string) *exec.Cmd {
	c.bed.t.Helper()
	self, err := os.Executable()
	check(c.bed.t, err)
	if c.Program != "" {
		self = c.Program
	}
	env := map[string]string{
		roleVariable:      role,
		"SITE":            c.URL,
		"SITE2":           c.URL2,
		"CADDY_ADMIN":     strings.TrimPrefix(c.AdminURL, "http://"),
		"XDG_DATA_HOME":   filepath.Join(c.Home, "data"),
		"XDG_CONFIG_HOME": filepath.Join(c.Home, "config"),
		"GORACE":          "atexit_sleep_ms=0",
	}
	maps.Copy(env, c.bed.env)
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Dir, cmd.Env = c.bed.Dir, os.Environ()
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}

var crash = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )`)

func (c *Caddy) cleanUp() {
	t := c.bed.t
	if c.running() {
		_ = c.process.Kill()
		<-c.exited
	}
	logs := c.Logs()
	const shown = 8000
	if at := crash.FindStringIndex(logs); at != nil {
		t.Errorf("Caddy crashed or raced:\n%.*s", shown, logs[at[0]:])
	} else if t.Failed() && logs != "" {
		t.Logf("the end of Caddy's log:\n%s", logs[max(0, len(logs)-shown):])
	}
}
