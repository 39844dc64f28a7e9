// Package need skips a test that lacks something it needs. When the
// environment variable CI is set, the test fails instead.
package need

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// Missing ends the test for want of something.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("needs %s", what)
	}
	t.Skipf("needs %s", what)
}

// Program returns the path of the first of these programs that is installed, such as "node" or "chromium".
func Program(t testing.TB, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Missing(t, fmt.Sprintf("one of %q on the PATH", names))
	return ""
}

// Env returns an environment variable, which should hold what is described, such as "a PostgreSQL URL".
func Env(t testing.TB, name, description string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		Missing(t, description+" in "+name)
	}
	return value
}

// Schemas returns the folder of the protocols' official schemas.
func Schemas(t testing.TB) string {
	t.Helper()
	return Env(t, "AGENT_COMMERCE_SCHEMAS", "the folder of the official schemas")
}
