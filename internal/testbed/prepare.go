package testbed

import "os/exec"

// Prepare is Run for a command that goes on running: the caller starts it, and it is killed when the test ends.
func (c *Caddy) Prepare(args ...string) *exec.Cmd {
	return c.command(c.bed.t.Context(), roleCommand, args...)
}
