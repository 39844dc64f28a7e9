package e2e

import (
	"slices"
	"strings"
	"testing"
)

const modulePath = "github.com/caddyagentcommerce/caddy-agent-commerce"

// goPackage is one of the module's packages, without its tests. The module's own paths are relative to it.
type goPackage struct {
	path string
	// imports are direct, and deps are all that it needs.
	imports, deps []string
}

func listPackages(t *testing.T) []goPackage {
	t.Helper()
	const format = `{{.ImportPath}};{{join .Imports " "}};{{join .Deps " "}}`
	listing := strings.ReplaceAll(goOutput(t, "list", "-f", format, modulePath+"/..."), modulePath+"/", "./")
	var packages []goPackage
	for line := range strings.Lines(listing) {
		columns := strings.Split(line, ";")
		packages = append(packages, goPackage{columns[0], strings.Fields(columns[1]), strings.Fields(columns[2])})
	}
	return packages
}

// isUnder reports whether a package is one of the roots, or lies beneath one.
func isUnder(path string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return path == root || strings.HasPrefix(path, root+"/") })
}

func isStandard(path string) bool {
	first, _, _ := strings.Cut(path, "/")
	return !strings.Contains(first, ".")
}

// pipelineLibraries are all that the pipeline may need beside Go's own. None is a guest, a protocol or an SQL driver.
var pipelineLibraries = []string{
	"./pipeline", "./journal/internal/db", "./money", "./route", "./internal/input", "./internal/memory",
	"github.com/go-json-experiment/json", "github.com/santhosh-tekuri/jsonschema", "go.uber.org", "golang.org/x",
}

func TestImportRules(t *testing.T) {
	t.Parallel()
	packages := listPackages(t)
	for _, rule := range []struct {
		name string
		// from is the root of the packages that the rule is for.
		from    string
		forbids func(from, dep string) bool
	}{
		{"an adapter needs no rail and no other adapter", "./adapters", func(from, dep string) bool {
			return isUnder(dep, "./rails", "./adapters") && !isUnder(dep, from)
		}},
		{"a rail needs no adapter", "./rails", func(_, dep string) bool {
			return isUnder(dep, "./adapters")
		}},
		{"the pipeline needs no guest, protocol or SQL driver", "./pipeline", func(_, dep string) bool {
			return !isStandard(dep) && dep != "./journal" && !isUnder(dep, pipelineLibraries...)
		}},
		{"the journal needs neither the pipeline nor its own reports", "./journal", func(from, dep string) bool {
			return from == "./journal" && isUnder(dep, "./pipeline", "./journal/report")
		}},
	} {
		checked := 0
		for _, p := range packages {
			if !isUnder(p.path, rule.from) {
				continue
			}
			checked++
			for _, dep := range p.deps {
				if rule.forbids(p.path, dep) {
					t.Errorf("%s, but %s needs %s", rule.name, p.path, dep)
				}
			}
		}
		if checked == 0 {
			t.Errorf("there is no package under %s", rule.from)
		}
	}

	for _, p := range packages {
		if slices.Contains(p.imports, "unsafe") {
			t.Errorf("%s uses unsafe", p.path)
		}
		if slices.Contains(p.imports, "reflect") && !isUnder(p.path, "./internal/host") {
			t.Errorf("%s uses reflect, which is only for Caddy's private parts, under internal/host", p.path)
		}
	}
}
