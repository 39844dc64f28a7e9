package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/history"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	reports "github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/sqlite"
)

// pastShop is the site whose history is written.
var pastShop = shop("x402", "site past")

// consoleBench is a journal with a year of sales, and the times that the console took to read it.
type consoleBench struct {
	sales  int
	folder string // holds the journal, once it is written
	oldest string // a transaction's id

	idle, busy map[string][]time.Duration
}

// consolePage is a request to the console's API, and whether it must find something.
type consolePage struct {
	name, path string
	finds      bool
}

func (c *consoleBench) pages() []consolePage {
	const search = "transactions?q="
	// This zone's days divide UTC's hours, which makes them the dearest to add up.
	const zone = "&tz=Asia/Kathmandu"
	day := func(daysAgo int) string { return time.Now().AddDate(0, 0, -daysAgo).Format(time.DateOnly) }
	quarter := "since=" + day(180) + "&until=" + day(90) + zone
	oneDay := "since=" + day(180) + "&until=" + day(179) + zone
	occasional, rare := history.Payer(c.sales/1000), history.Payer(c.sales/40)
	busyBalance, quietBalance := history.Balance(0), history.Balance(c.sales/500)
	return []consolePage{
		{"sites", "sites", true},
		{"revenue, 24 hours", "revenue?period=24h" + zone, true},
		{"revenue, 30 days", "revenue?period=30d" + zone, true},
		{"revenue, 90 chosen days", "revenue?" + quarter, true},
		{"revenue, all", "revenue?period=all" + zone, true},
		{"statement", "statement?" + quarter, true},
		{"a period's entries", "entries?" + quarter, true},
		{"a day's export", "export?" + oneDay, true},
		{"newest", "transactions", true},
		{"a bar's sales", "transactions?" + oneDay, true},
		{"attention", "transactions?state=attention", true},
		{"delivered", "transactions?state=delivered", true},
		{"refunded", "transactions?state=refunded", true},
		{"collecting, no hit", "transactions?state=collecting&in=rail&q=stripe", false},
		{"lost, no hit", "transactions?state=lost", false},
		{"a state that none has", "transactions?state=released", false},
		{"frequent payer", search + history.Payer(0), true},
		{"occasional payer", search + occasional, true},
		{"rare payer", search + rare, true},
		{"one character", search + "a", true},
		{"one digit, no hit", search + "0xz", false},
		{"four digits", search + rare[:6], true},
		{"beginning without 0x", search + rare[2:10], true},
		{"short form", search + url.QueryEscape(rare[:8]+"…"+rare[36:]), true},
		{"shortest form", search + rare[:4] + "..." + rare[38:], true},
		{"explorer link", search + url.QueryEscape("https://sepolia.basescan.org/address/"+rare), true},
		{"payer and state, no hit", search + history.Payer(0) + "&state=released", false},
		{"capability and state", search + "capability.99&state=refused", true},
		{"oldest reference", search + history.Reference(0), true},
		{"receipt id", search + c.oldest, true},
		{"receipt id's beginning", search + c.oldest[:8], true},
		{"no hit", search + "nothing", false},
		{"one transaction", "transactions/" + c.oldest, true},
		{"balances", "balances", true},
		{"balance's beginning", "balances?q=" + quietBalance[:12], true},
		{"one balance", "balances/" + busyBalance, true},
		{"busy balance's entries", "balances/" + busyBalance + "/entries", true},
		{"quiet balance's entries", "balances/" + quietBalance + "/entries", true},
		{"unspent credit", "liabilities", true},
	}
}

// plant copies the journal into a run's folder, writing it under dir the first time.
func (c *consoleBench) plant(ctx context.Context, dir, run string) error {
	if c.folder == "" {
		c.folder, c.idle, c.busy = filepath.Join(dir, "history"), map[string][]time.Duration{}, map[string][]time.Duration{}
		if err := c.write(ctx, filepath.Join(c.folder, "journal.db"), 365*24*time.Hour); err != nil {
			return err
		}
	}
	if err := os.CopyFS(run, os.DirFS(c.folder)); err != nil {
		return err
	}
	// Or else the gateway's first checkpoint would wait for the whole copy to reach the disk.
	file, err := os.OpenFile(filepath.Join(run, "journal.db"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (c *consoleBench) write(ctx context.Context, path string, over time.Duration) (err error) {
	past := history.History{Site: "past", Mode: journal.Test, Sales: c.sales, Owed: c.sales / 1000, Balances: c.sales / 50, Over: over, Result: []byte(result)}
	for n := range 100 {
		past.Capabilities = append(past.Capabilities, fmt.Sprint("capability.", n))
	}
	log.Printf("writing %d past transactions", c.sales)
	if err := past.Write(ctx, path); err != nil {
		return err
	}
	store, err := sqlite.Open(ctx, path)
	if err != nil {
		return err
	}
	// A server would have summarized them as they came, and be done with recounting.
	now := time.Now().Add(-past.Over)
	j := journal.New(store, func() time.Time { return now })
	defer func() { err = errors.Join(err, j.Close()) }()
	summary := reports.New(j, func() time.Time { return now })
	for _, work := range []string{"summarizing", "recounting"} {
		began := time.Now()
		for more := true; more; {
			if more, err = summary.Summarize(ctx); err != nil {
				return err
			}
		}
		log.Printf("%s them took %.1f s", work, time.Since(began).Seconds())
		now = time.Now()
	}
	oldest, err := j.Transactions(ctx, journal.Filter{Limit: 1})
	if err == nil {
		c.oldest = oldest[0].ID
	}
	return err
}

// browse asks for every page once, evenly over a time, and adds how long each took to timings.
func (c *consoleBench) browse(ctx context.Context, admin string, over time.Duration, timings map[string][]time.Duration) error {
	pages := c.pages()
	for _, page := range pages {
		began := time.Now()
		answer, err := buyer.NewRequest(http.MethodGet, "http://"+admin+"/agent-commerce/api/"+page.path, "").Send(ctx)
		if err != nil {
			return err
		}
		timings[page.name] = append(timings[page.name], time.Since(began))
		nothing := slices.Contains([]string{answer.Body.String(), answer.Body.Get("items"), answer.Body.Get("currencies")}, "[]")
		if answer.Status != http.StatusOK || nothing == page.finds {
			return fmt.Errorf("console, %s: wrong answer: %s", page.name, answer)
		}
		time.Sleep(time.Until(began.Add(over / time.Duration(len(pages)))))
	}
	return nil
}

// report writes the timings, if there are any, as a Markdown table.
func (c *consoleBench) report(w io.Writer) error {
	if len(c.idle) == 0 {
		return nil
	}
	var table strings.Builder
	const layout = "| %-30s | %16s | %16s |\n"
	fmt.Fprintf(&table, "\n"+layout, "Console: median (slowest), ms", "No sales", "At full load")
	fmt.Fprintf(&table, layout, "---", "---:", "---:")
	summary := func(times []time.Duration) string {
		slices.Sort(times)
		return fmt.Sprintf("%d (%d)", times[len(times)/2].Milliseconds(), times[len(times)-1].Milliseconds())
	}
	for _, page := range c.pages() {
		fmt.Fprintf(&table, layout, page.name, summary(c.idle[page.name]), summary(c.busy[page.name]))
	}
	_, err := io.WriteString(w, table.String())
	return err
}
