package report

import (
	"encoding/binary"
	"iter"
	"slices"
	"sort"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// terms is what a block keeps for searches: a digest of each value in a search column, in groups.
// A digest that matches by chance costs a needless look at the block, and never a wrong result.
//
// It is encoded as one group after another. A group is the fields of its heading and then its
// sorted digests, each behind its length.
type terms string

// heading is what the values of a group have in common.
type heading struct {
	site, mode, status, column string
	// tag is how the values begin, such as 0x or pi_. Their digests are of what follows it.
	tag string
	// letters is caseCounts or empty.
	letters string
}

const caseCounts = "exact"

func (h *heading) fields() [6]*string {
	return [...]*string{&h.site, &h.mode, &h.status, &h.column, &h.tag, &h.letters}
}

type group struct {
	heading
	digests string
}

// longestTag includes the underscore.
const longestTag = 9

// tagOf returns the tag of a value in lower case, if it has one.
func tagOf(value string) string {
	if strings.HasPrefix(value, hexTag) {
		return hexTag
	}
	end := strings.IndexByte(value[:min(len(value), longestTag)], '_') + 1
	return value[:end]
}

// statuses lists those by which a filter selects the row.
func (s *summarized) statuses() []string {
	tx := journal.Transaction{Payment: journal.Payment{Status: journal.PaymentStatus(s.payment), Deferred: s.deferred == 1}}
	return slices.Compact([]string{s.payment, string(tx.PaymentAsShown())})
}

// grouping collects a block's digests.
type grouping map[heading][]digest

func (g grouping) add(row *summarized, status, column, value string) {
	h := heading{site: row.site, mode: row.mode, status: status, column: column}
	var d digest
	switch {
	case slices.Contains(nameColumns, column):
		d = nameDigest(value)
	case value == "":
		return
	case strings.HasPrefix(row.network, db.Base58Networks) && slices.Contains(db.ChainColumns, column):
		h.letters = caseCounts
		d = identifierDigest("", value)
	default:
		value = strings.ToLower(value)
		h.tag = tagOf(value)
		d = identifierDigest(h.tag, value)
	}
	g[h] = append(g[h], d)
}

func termsOf(rows []*summarized) terms {
	groups := grouping{}
	for _, row := range rows {
		for _, status := range row.statuses() {
			for i, value := range row.searchable {
				groups.add(row, status, db.SearchColumns[i], value)
			}
			for _, reference := range row.returns {
				groups.add(row, status, "refund_reference", reference)
			}
		}
	}

	var encoded []byte
	for h, digests := range groups {
		for _, field := range h.fields() {
			encoded = binary.AppendUvarint(encoded, uint64(len(*field)))
			encoded = append(encoded, *field...)
		}
		slices.Sort(digests)
		digests = slices.Compact(digests)
		encoded = binary.AppendUvarint(encoded, uint64(len(digests)*digestBytes))
		for _, d := range digests {
			encoded = d.append(encoded)
		}
	}
	return terms(encoded)
}

// groups yields the groups of the filter's site, mode and status. Those that it leaves empty may be any.
func (t terms) groups(f *journal.Filter) iter.Seq[group] {
	rest := string(t)
	next := func() (field string) {
		length, n := binary.Uvarint([]byte(rest[:min(len(rest), binary.MaxVarintLen64)]))
		if n <= 0 || length > uint64(len(rest)-n) { // damaged
			rest = ""
			return ""
		}
		field = rest[n : n+int(length)]
		rest = rest[n+int(length):]
		return field
	}
	allows := func(wanted, value string) bool { return wanted == "" || wanted == value }
	return func(yield func(group) bool) {
		for rest != "" {
			var g group
			for _, field := range g.fields() {
				*field = next()
			}
			g.digests = next()
			wanted := allows(db.Text(f.Site), g.site) && allows(string(f.Mode), g.mode) && allows(string(f.Status), g.status)
			if wanted && !yield(g) {
				return
			}
		}
	}
}

// mayHave reports whether a value in the group may match the pattern.
func (g group) mayHave(p journal.Pattern) bool {
	if p.Column != g.column {
		return false
	}
	if slices.Contains(nameColumns, p.Column) {
		return !p.Whole || g.has(nameDigest(p.Beginning), allBits)
	}
	beginning, ending := p.Beginning, p.Ending
	if g.letters != caseCounts {
		beginning = strings.ToLower(beginning)
		ending = strings.ToLower(ending)
	}
	rest, tagged := strings.CutPrefix(beginning, g.tag)
	switch {
	case tagged && p.Whole:
		return g.has(identifierDigest(g.tag, beginning), allBits)
	case tagged:
		return g.has(partialDigest(rest, ending))
	case !p.Whole && strings.HasPrefix(g.tag, beginning):
		return g.has(partialDigest("", ending))
	}
	return false
}

// has reports whether one of the group's digests equals the wanted one in the known bits.
func (g group) has(wanted, known digest) bool {
	count := len(g.digests) / digestBytes
	at := func(i int) digest { return readDigest(g.digests[i*digestBytes:]) }
	// The known bits of a beginning come first, so the digests that share them are neighbours.
	leading := known &^ endingMask
	first := sort.Search(count, func(i int) bool { return at(i) >= wanted&leading })
	for i := first; i < count && at(i)&leading == wanted&leading; i++ {
		if at(i)&known == wanted {
			return true
		}
	}
	return false
}
