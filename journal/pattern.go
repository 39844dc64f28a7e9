package journal

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// Mention is something to look for, in each of the ways in which a transaction may have it.
type Mention struct{ AnyOf []Pattern }

// Exactly returns the Mention of a whole value in one column.
func Exactly(column, value string) *Mention {
	return &Mention{AnyOf: []Pattern{{Column: column, Beginning: db.Text(value), Whole: true}}}
}

func (m *Mention) condition() (clause string, args []any) {
	either := []string{"1 = 0"}
	for _, pattern := range m.AnyOf {
		condition, its := pattern.condition()
		either = append(either, condition)
		args = append(args, its...)
	}
	return "(" + strings.Join(either, " OR ") + ")", args
}

// Pattern describes a value in one of a transaction's columns. Letter case does not count,
// except in the addresses and signatures of a chain that writes them in base58.
type Pattern struct {
	// Column is id, capability, rail, channel, payer, funds, reference, refund_reference, request_id,
	// subject or order_id. A refund_reference is that of any of the transaction's refunds or disputes.
	Column string
	// Beginning is how the value begins, or all of it if Whole is set.
	Beginning string
	Whole     bool
	// Ending, if there is one, is how the value ends.
	Ending string
}

func (p Pattern) condition() (clause string, args []any) {
	if p.Column != "id" && !slices.Contains(db.SearchColumns[:], p.Column) {
		return "1 = 0", nil
	}
	clause, args = p.matches(p.Column)
	if p.Column != "refund_reference" {
		return clause, args
	}
	// The row has only the last refund's reference. Any refund or dispute bars reuse, which outlasts its reversal.
	inEntry, its := p.matches("e.reference")
	return "(" + clause + " OR (refunded > 0 OR reuse_barred = 1) AND EXISTS (SELECT 1 FROM entries e " +
		"WHERE e.transaction_id = transactions.id AND " + db.IsReturn + " AND " + inEntry + "))", append(args, its...)
}

// matches compares a column with the pattern.
func (p Pattern) matches(column string) (clause string, args []any) {
	beginning, ending := db.Text(p.Beginning), db.Text(p.Ending)
	// LIKE is the quickest way to rule out most rows. The stores differ on letter case there, so it is given only the digits.
	conditions := []string{column + " LIKE ?"}
	args = []any{strings.Map(digitOrWildcard, beginning) + "%"}
	equal := func(part string, text string, partArgs ...any) {
		conditions = append(conditions, "lower("+part+") = lower(?)")
		args = append(append(args, partArgs...), text)
		if slices.Contains(db.ChainColumns, p.Column) {
			conditions = append(conditions, "(network NOT LIKE '"+db.Base58Networks+"%' OR "+part+" = ?)")
			args = append(append(args, partArgs...), text)
		}
	}

	if p.Whole {
		equal(column, beginning)
	} else {
		equal("substr("+column+", 1, CAST(? AS INTEGER))", beginning, characters(beginning))
	}
	if ending != "" {
		equal("substr("+column+", length("+column+") + 1 - CAST(? AS INTEGER))", ending, characters(ending))
	}
	return "(" + strings.Join(conditions, " AND ") + ")", args
}

func digitOrWildcard(r rune) rune {
	if r >= '0' && r <= '9' {
		return r
	}
	return '_'
}

func characters(text string) int64 { return int64(utf8.RuneCountInString(text)) }
