package e2e

import (
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// Every other test trusts the testbed to report what Caddy did.
func TestTestbedControlsCaddy(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start("{$SITE} {\nreverse_proxy {$BACKEND}\n}")
	if res := bed.Send(bed.Get("/first")); res.Body.Get("path") != "/first" {
		t.Fatalf("the backend's echo is missing: %s", res)
	}

	bed.Reload("# With options of its own.\n{\ngrace_period 5s\n}\n{$SITE} {\nrespond reloaded\n}")
	bed.Kill()
	bed.Restart()
	if res := bed.Send(bed.Get("/")); res.Body.String() != "reloaded" {
		t.Fatalf("want the reloaded site, got %s", res)
	}

	const broken = "{$SITE} {\n@bad path_regexp (unclosed\nrespond @bad 200\n}"
	if err := bed.TryReload(broken); err == nil {
		t.Error("a failed reload was not reported")
	}
	if out := bed.Validate(broken); out.Exit != 1 {
		t.Errorf("a failed validation was not reported: %s", out)
	}
	bed.Stop()
	if err := bed.TryStart(broken); err == nil || !strings.Contains(err.Error(), "unclosed") {
		t.Errorf("a failed start was reported as %v", err)
	}
	bed.ExpectTotals(1, 0)
}
