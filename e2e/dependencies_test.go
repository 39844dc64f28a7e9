package e2e

import (
	"encoding/json"
	"go/version"
	"os/exec"
	"strings"
	"testing"
)

// A plugin that raises one of Caddy's dependencies makes xcaddy build a Caddy that its authors never tested.
func TestDependenciesOfCaddyAreNotRaised(t *testing.T) {
	t.Parallel()
	ours := readGoMod(t, "../go.mod")
	caddy := readGoMod(t, goOutput(t, "list", "-m", "-f", "{{.GoMod}}", "github.com/caddyserver/caddy/v2"))
	if version.Compare("go"+ours.Go, "go"+caddy.Go) > 0 {
		t.Errorf("the plugin needs Go %s, and Caddy only %s", ours.Go, caddy.Go)
	}

	wanted := map[string]string{}
	for _, module := range caddy.Require {
		wanted[module.Path] = module.Version
	}
	// Caddy's pgx has known vulnerabilities, and the journal's every query goes through it.
	delete(wanted, "github.com/jackc/pgx/v5")
	delete(wanted, "github.com/jackc/puddle/v2") // which that pgx raises
	shared := 0
	for _, module := range ours.Require {
		if want, ok := wanted[module.Path]; ok {
			shared++
			if module.Version != want {
				t.Errorf("%s is at %s, but Caddy asks for %s; `go mod graph` shows what raises it", module.Path, module.Version, want)
			}
		}
	}
	if shared == 0 {
		t.Error("go.mod lists none of Caddy's dependencies")
	}
}

type goMod struct {
	Go      string
	Require []struct{ Path, Version string }
}

func readGoMod(t *testing.T, path string) (mod goMod) {
	t.Helper()
	if err := json.Unmarshal([]byte(goOutput(t, "mod", "edit", "-json", path)), &mod); err != nil {
		t.Fatal(err)
	}
	return mod
}

func goOutput(t *testing.T, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(output))
}
