package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/history"
)

// busyShop is a gateway on a month of past sales, whose journal is written once and then used in place.
func (b *bench) busyShop(ctx context.Context, sales int) (g gateway, path string, err error) {
	if path, err = filepath.Abs(filepath.Join(cmp.Or(b.scale.keep, b.dir), fmt.Sprint("history-", sales), "journal.db")); err != nil {
		return g, "", err
	}
	if _, err = os.Stat(path); errors.Is(err, os.ErrNotExist) {
		if err = (&consoleBench{sales: sales}).write(ctx, path, 30*24*time.Hour); err != nil {
			err = errors.Join(err, os.RemoveAll(filepath.Dir(path)))
		}
	}
	g = shop("x402", "site past\nrail credit {\npack bulk 10 USDC\n}")
	g.config = strings.Replace(g.config, "$DIR/journal.db", path, 1)
	return g, path, err
}

func (b *bench) largeJournal(ctx context.Context) (table, error) {
	g, path, err := b.busyShop(ctx, b.console.sales)
	if err != nil {
		return nil, err
	}
	empty := g
	empty.config = strings.Replace(g.config, path, "$DIR/journal.db", 1)
	return b.compare(ctx, "Journal", sale("Empty", empty), sale(fmt.Sprint(b.console.sales, " transactions"), g))
}

// operate runs one of the operator's commands. A word that begins with $DIR is a file that it may write.
func (b *bench) operate(ctx context.Context, s *stage, command string) (usage, error) {
	words := strings.Fields(command)
	for i := range words {
		words[i] = strings.Replace(words[i], "$DIR", s.dir, 1)
	}
	u, err := b.command(ctx, s.dir, slices.Concat([]string{"agent-commerce"}, words, configFlags(s.dir))...)
	if _, exited := errors.AsType[*exec.ExitError](err); exited && command == "doctor" && u.lines > 0 {
		err = nil // it has reported that the history holds owed purchases
	}
	return u, err
}

// walUnderReaders watches the WAL while sales come as fast as they can, and something reads the large journal.
func (b *bench) walUnderReaders(ctx context.Context) (table, error) {
	g, path, err := b.busyShop(ctx, b.console.sales)
	if err != nil {
		return nil, err
	}
	figures := table{{"Reading meanwhile", "For, s", "Sales", "Largest WAL, MB", "WAL afterwards, MB"}}
	walMB := func() float64 {
		info, err := os.Stat(path + "-wal")
		if err != nil {
			return 0
		}
		return float64(info.Size()) / 1e6
	}
	for _, reader := range []string{"the background services", "export --since 7d", "doctor", "backup $DIR/copy.db"} {
		if b.skips(reader) {
			continue
		}
		// Credit needs no signing, so the load never pauses.
		r := row{gateway: g, path: "/paid", prepaid: true, want: proxied}
		r.gateway.config = strings.Replace(g.config, "bulk 10 ", "bulk 100000 ", 1)
		err := b.play(ctx, r, func(s *stage) (calls int64, err error) {
			l, err := newLoad(ctx, r, s)
			if err != nil {
				return 0, err
			}
			defer l.close()
			reading, done := context.WithCancel(ctx)
			var group errgroup.Group
			group.Go(func() (err error) {
				defer done()
				if strings.HasPrefix(reader, "the ") {
					time.Sleep(4 * b.duration)
				} else {
					_, err = b.operate(ctx, s, reader)
				}
				return err
			})
			sell := func(duration time.Duration) {
				var sent []time.Duration
				sent, err = l.send(ctx, duration)
				calls += int64(len(sent))
			}
			began, largest := time.Now(), 0.0
			for err == nil && reading.Err() == nil {
				sell(200 * time.Millisecond)
				largest = max(largest, walMB())
			}
			elapsed, sales := time.Since(began), calls
			for end := time.Now().Add(b.duration); err == nil && time.Now().Before(end); {
				sell(200 * time.Millisecond)
			}
			figures.add(reader, elapsed.Seconds(), sales, largest, walMB())
			return calls, errors.Join(err, group.Wait())
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", reader, err)
		}
	}
	return figures, nil
}

// commandTimes runs each command beside an idle gateway, on the large journal and on one a hundredth its size.
func (b *bench) commandTimes(ctx context.Context) (table, error) {
	commands := slices.DeleteFunc([]string{
		"transactions --limit 20", "transactions --owed", "transactions --payer " + history.Payer(b.console.sales/4000), "credit list",
		"reconcile", "export --since 3d --until 2d", "export", "doctor", "backup $DIR/copy.db",
	}, b.skips)
	figures, lines := table{{"Command"}}, make([][]any, len(commands))
	for _, sales := range []int{b.console.sales / 100, b.console.sales} {
		g, _, err := b.busyShop(ctx, sales)
		if err != nil {
			return nil, err
		}
		figures[0] = append(figures[0], fmt.Sprint(sales, ": time, ms"), "CPU, ms", "Peak, MB")
		err = b.play(ctx, row{gateway: g}, func(s *stage) (int64, error) {
			for i, command := range commands {
				u, err := b.operate(ctx, s, command)
				if err != nil {
					return 0, err
				}
				lines[i] = append(lines[i], u.elapsed, u.cpu, u.peakMB)
			}
			return 0, nil
		})
		if err != nil {
			return nil, err
		}
	}
	for i, command := range commands {
		figures.add(append([]any{command}, lines[i]...)...)
	}
	return figures, nil
}
