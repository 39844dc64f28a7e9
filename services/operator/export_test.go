package operator

import (
	"encoding/csv"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

func TestExportKeepsTextFromBecomingAFormula(t *testing.T) {
	for text, want := range map[string]string{
		"0xAbC":               "0xAbC",
		"did:web:a-b.example": "did:web:a-b.example",
		"=1+1":                "'=1+1",
		"+1":                  "'+1",
		"-1":                  "'-1",
		"@SUM(A1)":            "'@SUM(A1)",
		"\t=1":                "'\t=1",
		"＝1":                  "'＝1",
		"a;=1":                "a;'=1",
		"a\",\"b\n=1":         "a\",\"b\n'=1",
	} {
		var out strings.Builder
		tx := &journal.Transaction{Order: text, Payment: journal.Payment{Reference: text}, Usage: &journal.Usage{Model: text}}
		entry := &journal.Entry{Kind: journal.Sale, Payer: text, Reference: text, Reason: text, By: text, Transaction: tx}
		if err := ExportCSV(&out, func(yield func(*journal.Entry, error) bool) { yield(entry, nil) }); err != nil {
			t.Fatal(err)
		}
		rows, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
		if err != nil {
			t.Fatal(err)
		}
		for _, column := range []string{"payer", "reference", "payment_reference", "order", "reason", "by", "model"} {
			if got := rows[1][slices.Index(rows[0], column)]; got != want {
				t.Errorf("%s %q became %q, want %q", column, text, got, want)
			}
		}
	}
}

func TestExportReportsAJournalThatFailsMidway(t *testing.T) {
	failure := errors.New("disk error")
	failing := func(yield func(*journal.Entry, error) bool) {
		_ = yield(new(journal.Entry), nil) && yield(nil, failure)
	}
	var out strings.Builder
	if inCSV, inJSON := ExportCSV(&out, failing), ExportJSONLines(&out, failing); !errors.Is(inCSV, failure) || !errors.Is(inJSON, failure) {
		t.Errorf("got %v and %v", inCSV, inJSON)
	}
}
