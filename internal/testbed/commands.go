package testbed

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
)

// Output is what a finished command left.
type Output struct {
	Exit           int
	Stdout, Stderr string
}

func (o Output) String() string { return fmt.Sprintf("exit %d\n%s%s", o.Exit, o.Stdout, o.Stderr) }

// Run runs "caddy args..." in the server's environment, and waits for it.
func (c *Caddy) Run(args ...string) Output {
	t := c.bed.t
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := c.command(ctx, roleCommand, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		check(t, err)
	}
	out := Output{Exit: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
	if ctx.Err() != nil || crash.MatchString(out.Stderr) {
		t.Fatalf("caddy %s hung, crashed or raced: %s", strings.Join(args, " "), out)
	}
	return out
}

// Command runs "caddy agent-commerce args... --config Caddyfile".
func (c *Caddy) Command(args ...string) Output {
	c.bed.t.Helper()
	return c.Run(append(append([]string{"agent-commerce"}, args...), "--config", c.Config)...)
}

// Validate configures a Caddyfile and runs "caddy validate" on it.
func (c *Caddy) Validate(caddyfile string) Output {
	c.bed.t.Helper()
	c.Configure(caddyfile)
	return c.Run("validate", "--config", c.Config)
}

// Prepare is Run for a command that goes on running: the caller starts it, and it is killed when the test ends.
func (c *Caddy) Prepare(args ...string) *exec.Cmd {
	return c.command(c.bed.t.Context(), roleCommand, args...)
}
