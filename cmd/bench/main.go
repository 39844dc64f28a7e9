// Command bench measures the gateway beside its peers. It runs on Linux, from
// the repository's root, and needs two cores and taskset.
//
// Each run starts one gateway, pinned to one core. The buyers, a backend
// and a facilitator share the others. Proofs are really signed, unique,
// and made before the clock starts, and every answer is checked. The rows take
// turns, and the table shows each figure's median.
//
//	interop/install peers
//	go run ./cmd/bench -tables
//	go run ./cmd/bench -rows '^x402$' -runs 1 -cpuprofile cpu.prof
//	go run ./cmd/bench -scale . -history 5000000
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/pgtest"
)

// bench is the settings of a session.
type bench struct {
	rows        string
	tables      bool
	runs        int
	duration    time.Duration
	profile     string
	allocations string
	caddy       string
	dir         string
	console     consoleBench
	scale       scaleBench

	middleware  string
	gatewayCore string
}

func main() {
	log.SetFlags(0)
	log.SetOutput(os.Stderr) // importing Caddy redirects it
	var b bench
	flag.StringVar(&b.rows, "rows", "", "run only the rows whose name matches this `regexp`")
	flag.BoolVar(&b.tables, "tables", false, "print the tables of the README and docs/performance.md; this sets the length of each run")
	flag.IntVar(&b.runs, "runs", 3, "runs of each row")
	flag.DurationVar(&b.duration, "duration", longRun, "length of a run; background work begins five seconds into it")
	flag.StringVar(&b.profile, "cpuprofile", "", "write Caddy's CPU profile to this `file`; needs -rows to select one row")
	flag.StringVar(&b.allocations, "memprofile", "", "write Caddy's allocations to this `file`; needs -rows to select one row")
	flag.StringVar(&b.caddy, "caddy", "", "measure this Caddy `binary` instead of building ./cmd/caddy")
	flag.StringVar(&b.dir, "dir", ".cache", "`folder` for the journals; its disk decides what an fsync costs")
	flag.IntVar(&b.console.sales, "history", 1_000_000, "past transactions in the journal of the history rows")
	flag.StringVar(&b.scale.trials, "scale", "", "instead of the rows, run the trials of scale whose name matches this `regexp`")
	flag.StringVar(&b.scale.cases, "cases", "", "run only the lines of a trial whose name holds this `text`")
	flag.StringVar(&b.scale.keep, "keep", "", "keep the trials' large journals in this `folder`, and use them again")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func (b *bench) run(ctx context.Context) error {
	selected, err := b.selectRows()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp(b.dir, "bench"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(b.dir) }()
	if b.dir, err = filepath.Abs(b.dir); err != nil {
		return err
	}
	if b.caddy == "" {
		if b.caddy, err = b.build(ctx, ".", "./cmd/caddy"); err != nil {
			return err
		}
	}
	if b.needsMiddleware(selected) {
		if b.middleware, err = b.build(ctx, "interop", "./peers/middleware"); err != nil {
			return err
		}
	}
	if b.gatewayCore, err = vacateCore(ctx); err != nil {
		return err
	}
	if b.scale.trials != "" {
		return b.runTrials(ctx)
	}
	if b.tables {
		return b.printTables(ctx, selected)
	}

	samples := map[string][]sample{}
	err = b.takeTurns(ctx, selected, samples)
	return errors.Join(err, report(os.Stdout, selected, samples), reportTrips(os.Stdout, selected, samples), b.console.report(os.Stdout))
}

// build compiles a command of the module in a folder, and returns the program's path.
func (b *bench) build(ctx context.Context, module, command string) (string, error) {
	program := filepath.Join(b.dir, filepath.Base(command))
	cmd := exec.CommandContext(ctx, "go", "build", "-C", module, "-o", program, command)
	// The x402 SDK asks for a newer toolchain than the plugin does, and xcaddy builds without cgo.
	cmd.Env = append(os.Environ(), "GOTOOLCHAIN=auto", "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", command, err, output)
	}
	return program, nil
}

func (b *bench) needsMiddleware(selected []row) bool {
	if b.scale.trials != "" {
		waits, _ := regexp.MatchString(b.scale.trials, "wait") // runTrials reports a bad pattern
		return waits
	}
	return b.tables || slices.ContainsFunc(selected, func(r row) bool { return slices.Contains(r.gateway.command, "$MIDDLEWARE") })
}

// takeTurns runs each row once in every round, and adds to samples. A run that fails does not stop the rest.
func (b *bench) takeTurns(ctx context.Context, rows []row, samples map[string][]sample) error {
	var errs []error
	for round := 1; round <= b.runs; round++ {
		for _, r := range rows {
			s, err := b.measure(ctx, r)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if err != nil {
				log.Printf("run %d of %d, %s: failed", round, b.runs, r.name)
				errs = append(errs, fmt.Errorf("%s: %w", r.name, err))
				continue
			}
			log.Printf("run %d of %d, %s: %.0f calls/s, %.0f µs of CPU each", round, b.runs, r.name, s.callsPerSecond, s.cpuMicros)
			samples[r.name] = append(samples[r.name], s)
		}
	}
	return errors.Join(errs...)
}

func (b *bench) selectRows() ([]row, error) {
	pattern, err := regexp.Compile(b.rows)
	if err != nil {
		return nil, fmt.Errorf("-rows: %w", err)
	}
	var names []string
	selected := slices.DeleteFunc(slices.Clone(rows), func(r row) bool {
		names = append(names, r.name)
		if !pattern.MatchString(r.name) {
			return true
		}
		if _, err := pgtest.Programs(); r.trips > 0 && err != nil {
			log.Printf("leaving out %s: %v", r.name, err)
			return true
		}
		if _, err := os.Stat(r.gateway.installed); r.gateway.installed != "" && err != nil {
			log.Printf("leaving out %s: run `interop/install peers` first", r.name)
			return true
		}
		return false
	})
	switch {
	case len(selected) == 0:
		return nil, fmt.Errorf("-rows selects nothing that can run; the rows are %q", names)
	case b.runs < 1 || b.duration < time.Second:
		return nil, errors.New("-runs must be at least 1, and -duration at least 1s")
	case b.console.sales < 100_000:
		return nil, errors.New("-history must be at least 100000")
	case b.profile+b.allocations != "" && b.scale.trials == "" && (len(selected) > 1 || selected[0].gateway.peer):
		return nil, errors.New("a profile needs -rows to select exactly one of Caddy's rows")
	}
	return selected, nil
}
