package report

import (
	"regexp"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// nameColumns hold the site's own words, which are looked for whole. The other search columns hold
// identifiers, which are looked for by any beginning.
var nameColumns = []string{"capability", "rail", "channel"}

const (
	// shortestIDBeginning is how much of a receipt id must come before the dots of a short form.
	// An id begins with the time, and so many characters narrow that to minutes.
	shortestIDBeginning = 6
	hexTag              = "0x"
)

var (
	link           = regexp.MustCompile(`(?i)^(https?://|[a-z0-9.-]+\.[a-z]+/)`)
	identifierWord = regexp.MustCompile(`\w{20,}`)
	shortForm      = regexp.MustCompile(`^(\w+) ?(?:…|\.{2,}) ?(\w*)$`)
	hexadecimal    = regexp.MustCompile(`^[0-9A-Fa-f]+$`)
)

// patternsOf returns what a person may mean by a search's text: a capability, rail or channel; the beginning
// of an identifier, with or without its 0x; a short form such as 0x12ab…89ef; or a link to an explorer's page.
func patternsOf(text string) []journal.Pattern {
	text = strings.TrimSpace(db.Text(text))
	if text == "" {
		return nil
	}
	beginning, ending := Identifier(text)
	var patterns []journal.Pattern
	if ending == "" || len(beginning) >= shortestIDBeginning {
		patterns = append(patterns, journal.Pattern{Column: "id", Beginning: beginning, Ending: ending})
	}
	for _, column := range db.SearchColumns {
		if slices.Contains(nameColumns, column) {
			patterns = append(patterns, journal.Pattern{Column: column, Beginning: text, Whole: true})
			continue
		}
		patterns = append(patterns, journal.Pattern{Column: column, Beginning: beginning, Ending: ending})
		if beginning != text { // it may only look like a link or a short form
			patterns = append(patterns, journal.Pattern{Column: column, Beginning: text, Whole: true})
		}
		if slices.Contains(db.ChainColumns, column) && hexadecimal.MatchString(beginning) {
			patterns = append(patterns, journal.Pattern{Column: column, Beginning: hexTag + beginning, Ending: ending})
		}
	}
	return patterns
}

// Identifier returns what a search's text says of an identifier: how it begins, and perhaps how it ends.
func Identifier(text string) (beginning, ending string) {
	if link.MatchString(text) {
		// The last is the most particular, as in /token/TOKEN?a=HOLDER.
		if words := identifierWord.FindAllString(text, -1); words != nil {
			return words[len(words)-1], ""
		}
	}
	if parts := shortForm.FindStringSubmatch(text); parts != nil {
		return parts[1], parts[2]
	}
	return text, ""
}
