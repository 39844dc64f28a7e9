package operator

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"io"
	"iter"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// repaid is the status of an Entry for credit that was paid back.
const repaid = "repaid"

// Entry is a payment, or a repayment of credit, as a bookkeeper needs it.
type Entry struct {
	ID         string                `json:"id"`
	CreatedAt  time.Time             `json:"createdAt"`
	SettledAt  time.Time             `json:"settledAt,omitzero"`
	RefundedAt time.Time             `json:"refundedAt,omitzero"`
	Site       string                `json:"site"`
	Mode       journal.Mode          `json:"mode"`
	Capability string                `json:"capability"`
	Channel    string                `json:"channel"`
	Rail       string                `json:"rail"`
	Network    string                `json:"network"`
	Payer      string                `json:"payer"`
	Status     journal.PaymentStatus `json:"status"`
	Amount     money.Amount          `json:"amount"`
	Currency   string                `json:"currency"`
	// Prepaid marks a spend from a balance, whose money came in when the balance was bought.
	Prepaid bool `json:"prepaid"`
	// Funds is the balance that the payment bought, or that was paid back.
	Funds string `json:"funds"`
	// Received is the money that came in and stayed: nothing if Prepaid or refunded, and below zero if
	// it went back after another entry had counted it.
	Received        money.Amount           `json:"received"`
	Reference       string                 `json:"reference"`
	RefundReference string                 `json:"refundReference"`
	Delivery        journal.DeliveryStatus `json:"delivery"`
}

func entryOf(tx *journal.Transaction) *Entry {
	p := &tx.Payment
	e := &Entry{
		ID: tx.ID, CreatedAt: tx.CreatedAt, SettledAt: p.SettledAt, Site: tx.Site, Mode: tx.Mode, Capability: tx.Capability, Channel: tx.Channel,
		Rail: p.Rail, Network: p.Network, Payer: p.Payer, Status: p.Status, Amount: p.Price.Amount, Currency: p.Price.Currency,
		Prepaid: p.Prepaid, Funds: p.Funds, Reference: p.Reference, RefundReference: p.RefundReference, Delivery: tx.Delivery.Status,
	}
	if p.Status == journal.Reused { // no money moved, so the entry stays as it may have been exported already
		e.Status = journal.Settled
	}
	if p.Status == journal.Refunded {
		e.RefundedAt = tx.UpdatedAt // nothing follows a refund
	}
	switch {
	case e.Status == journal.Refunded && p.ReusedFrom != "":
		e.Received = -e.Amount
	case e.Status == journal.Settled && !p.Prepaid:
		e.Received = e.Amount
	}
	return e
}

func entryOfRepayment(r journal.Repayment) *Entry {
	return &Entry{
		ID: r.ID, CreatedAt: r.At, RefundedAt: r.At, Site: r.Site, Mode: r.Mode, Payer: r.Balance, Funds: r.Balance, Status: repaid,
		Amount: r.Price.Amount, Currency: r.Price.Currency, Received: -r.Price.Amount, RefundReference: r.Reference,
	}
}

// Entries yields the payments and repayments that the filter selects, oldest
// first. An error is the last thing that it yields.
func Entries(ctx context.Context, j *journal.Journal, filter journal.Filter) iter.Seq2[*Entry, error] {
	filter.Paid = true
	return func(yield func(*Entry, error) bool) {
		repayments, err := j.Repayments(ctx, filter)
		if err != nil {
			yield(nil, err)
			return
		}
		repayUntil := func(id string) bool {
			for ; len(repayments) > 0 && repayments[0].ID < id; repayments = repayments[1:] {
				if !yield(entryOfRepayment(repayments[0]), nil) {
					return false
				}
			}
			return true
		}
		for tx, err := range report.Each(ctx, j, filter) {
			if err != nil {
				yield(nil, err)
				return
			}
			if !repayUntil(tx.ID) || !yield(entryOf(tx), nil) {
				return
			}
		}
		repayUntil("~") // sorts after every id
	}
}

// ExportJSONLines writes an Entry on each line.
func ExportJSONLines(w io.Writer, entries iter.Seq2[*Entry, error]) error {
	encoder := json.NewEncoder(w)
	return export(entries, func(e *Entry) error { return encoder.Encode(e) })
}

var csvHeader = []string{
	"id", "created_at", "settled_at", "refunded_at", "site", "mode", "capability", "channel", "rail", "network", "payer",
	"status", "amount", "currency", "prepaid", "funds", "received", "reference", "refund_reference", "delivery",
}

// ExportCSV writes a header, and an Entry on each line.
func ExportCSV(w io.Writer, entries iter.Seq2[*Entry, error]) error {
	table := csv.NewWriter(w)
	if err := table.Write(csvHeader); err != nil {
		return err
	}
	err := export(entries, func(e *Entry) error {
		return table.Write([]string{
			e.ID, timestamp(e.CreatedAt), timestamp(e.SettledAt), timestamp(e.RefundedAt), asText(e.Site), string(e.Mode),
			e.Capability, e.Channel, e.Rail, asText(e.Network), asText(e.Payer),
			string(e.Status), e.Amount.String(), e.Currency, strconv.FormatBool(e.Prepaid), e.Funds, e.Received.String(),
			asText(e.Reference), asText(e.RefundReference), string(e.Delivery),
		})
	})
	if table.Flush(); err != nil {
		return err
	}
	return table.Error()
}

func export(entries iter.Seq2[*Entry, error], write func(*Entry) error) error {
	for entry, err := range entries {
		if err == nil {
			err = write(entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// formula matches where a spreadsheet would begin one: at the start of a cell,
// or after what some locales take for the end of one.
var formula = regexp.MustCompile(`(^|[;\t\r\n])([\s"]*[-+=@－＋＝＠])`)

// asText keeps a spreadsheet from running someone else's words.
func asText(cell string) string {
	if !strings.ContainsAny(cell, "-+=@－＋＝＠") { // spares nearly every cell the search
		return cell
	}
	return formula.ReplaceAllString(cell, "$1'$2")
}
