package report

import (
	"encoding/binary"
	"slices"
	"sort"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

var payerColumn = slices.Index(db.SearchColumns[:], "payer")

// searchStatuses gives each payment status its place in the low bits of a term.
var searchStatuses = []journal.PaymentStatus{
	journal.Reserved, journal.Unknown, journal.Settled, journal.Released, journal.Refused, journal.Refunded, journal.Reused,
}

const statusBits = 3

// terms is a block's sorted list of 32-bit hashes, one for each value in a
// search column with each status that it has. A collision costs a needless look
// at the block, and never a wrong result.
type terms []byte

// term hashes a column's value with FNV-1a, whatever its letter case. Every
// transaction has the term with an empty column and value.
func term(site, mode, column, value string) uint32 {
	hash := uint32(2166136261)
	for _, part := range [...]string{site, mode, column, value} {
		for i := range len(part) {
			hash = (hash ^ uint32(part[i]|0x20)) * 16777619
		}
	}
	return hash >> statusBits << statusBits
}

// payerTerm is the payer's at any site, and in either kind of money.
func payerTerm(payer string) uint32 { return term("", "", "payer", payer) }

func termsOf(rows []*summarized) terms {
	hashes := make([]uint32, 0, 4*len(rows))
	previous := new(summarized)
	for _, row := range rows {
		status := uint32(max(0, slices.Index(searchStatuses, journal.PaymentStatus(row.payment))))
		alike := row.site == previous.site && row.mode == previous.mode && row.payment == previous.payment
		if !alike {
			hashes = append(hashes, term(row.site, row.mode, "", "")|status)
		}
		for i, value := range row.searchable {
			if value != "" && (!alike || value != previous.searchable[i]) {
				hashes = append(hashes, term(row.site, row.mode, db.SearchColumns[i], value)|status)
			}
		}
		if payer := row.searchable[payerColumn]; payer != previous.searchable[payerColumn] {
			hashes = append(hashes, payerTerm(payer))
		}
		previous = row
	}
	slices.Sort(hashes)
	var list terms
	for _, hash := range slices.Compact(hashes) {
		list = binary.BigEndian.AppendUint32(list, hash)
	}
	return list
}

// has reports whether the block may hold the term with a status, or with any if that is empty.
func (t terms) has(term uint32, status journal.PaymentStatus) bool {
	low, high := term, term|(1<<statusBits-1)
	if status != "" {
		low |= uint32(max(0, slices.Index(searchStatuses, status)))
		high = low
	}
	at := func(i int) uint32 { return binary.BigEndian.Uint32(t[4*i:]) }
	i := sort.Search(len(t)/4, func(i int) bool { return at(i) >= low })
	return i < len(t)/4 && at(i) <= high
}
