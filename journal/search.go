package journal

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"slices"
	"sort"
	"strings"
)

// searchColumns are those that Search compares with its text. Revenue is broken down by the first three.
var searchColumns = [...]string{"capability", "rail", "channel", "payer", "funds", "reference", "refund_reference", "request_id", "subject"}

// searchStatuses gives each payment status its place in the low bits of a term.
var searchStatuses = []PaymentStatus{Reserved, Unknown, Settled, Released, Refused, Refunded}

const (
	statusBits = 3
	// blocksPerRead bounds how long a search keeps a connection from sales.
	blocksPerRead = 64
)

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

func termsOf(rows []*summarized) terms {
	hashes := make([]uint32, 0, 4*len(rows))
	previous := new(summarized)
	for _, row := range rows {
		status := uint32(max(0, slices.Index(searchStatuses, PaymentStatus(row.payment))))
		alike := row.site == previous.site && row.mode == previous.mode && row.payment == previous.payment
		if !alike {
			hashes = append(hashes, term(row.site, row.mode, "", "")|status)
		}
		for i, value := range row.searchable {
			if value != "" && (!alike || value != previous.searchable[i]) {
				hashes = append(hashes, term(row.site, row.mode, searchColumns[i], value)|status)
			}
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
func (t terms) has(term uint32, status PaymentStatus) bool {
	low, high := term, term|(1<<statusBits-1)
	if status != "" {
		low |= uint32(max(0, slices.Index(searchStatuses, status)))
		high = low
	}
	at := func(i int) uint32 { return binary.BigEndian.Uint32(t[4*i:]) }
	i := sort.Search(len(t)/4, func(i int) bool { return at(i) >= low })
	return i < len(t)/4 && at(i) <= high
}

// Search returns, newest first, the transactions that the filter selects and that
// the text names, if there is any: as their id, payer, balance, reference, request
// id, subject, capability, rail or channel. The filter must have a Site, a Mode
// and a Limit. The summary tells it which blocks it need not read.
func (j *Journal) Search(ctx context.Context, f Filter, text string) ([]*Transaction, error) {
	if f.Site == "" || f.Mode == "" || f.Limit <= 0 {
		return nil, errors.New("a search needs a site, a mode and a limit")
	}
	s := &search{journal: j, filter: f, text: storable(text)}
	s.filter.NewestFirst = true
	if _, err := j.Transaction(ctx, strings.ToLower(s.text)); err == nil {
		err = s.read(ctx, nil, "id = ?", strings.ToLower(s.text))
		return s.found, err
	}
	if f.Open || f.Owed || f.Unresolved || f.Watched { // these have an index
		err := s.read(ctx, searchColumns[:], "1 = 1")
		return s.found, err
	}

	last, err := j.lastSummarized(ctx)
	if err == nil && (f.After == "" || f.After > last) {
		s.filter.After = ""
		err = s.read(ctx, searchColumns[:], "id > ? AND id < ?", last, cmp.Or(storable(f.After), "~"))
	}
	if err == nil {
		err = s.readBlocks(ctx, last, cmp.Or(storable(f.After), "~"))
	}
	return s.found, err
}

type search struct {
	journal *Journal
	filter  Filter
	text    string
	found   []*Transaction
}

func (s *search) done() bool { return len(s.found) >= s.filter.Limit }

// readBlocks searches the ids up to last that are below before. It gives the
// database one upper bound, as it might not choose the tighter of two.
func (s *search) readBlocks(ctx context.Context, last, before string) error {
	type candidate struct {
		after, last string
		columns     []string
	}
	s.filter.After = ""
	for below := min(last, before); !s.done(); {
		blocks, err := queryAll(ctx, s.journal, func(rows *sql.Rows) (c candidate, err error) {
			var list sql.RawBytes
			var changed bool
			if err = rows.Scan(&c.after, &c.last, &list, &changed); changed {
				c.columns = searchColumns[:]
			} else {
				c.columns = s.columnsIn(terms(list))
			}
			return c, err
		}, `SELECT after_id, last_id, terms, EXISTS (SELECT 1 FROM summary_changes WHERE transaction_id > b.after_id AND transaction_id <= b.last_id)
			FROM summary_blocks b WHERE after_id < ? ORDER BY after_id DESC LIMIT ?`, below, int64(blocksPerRead))
		if len(blocks) == 0 || err != nil {
			return err
		}
		for _, b := range blocks {
			if below = b.after; b.columns == nil || s.done() {
				continue
			}
			if err := s.read(ctx, b.columns, "id > ? AND id <= ? AND id <> ?", b.after, min(b.last, last, before), before); err != nil {
				return err
			}
		}
	}
	return nil
}

// columnsIn lists the columns in which a block may have a match.
func (s *search) columnsIn(list terms) (columns []string) {
	candidates := searchColumns[:]
	if s.text == "" {
		candidates = []string{""}
	}
	for _, column := range candidates {
		if list.has(term(s.filter.Site, string(s.filter.Mode), column, s.text), s.filter.Status) {
			columns = append(columns, column)
		}
	}
	return columns
}

// read adds the transactions that meet the condition and have the text in one of the columns.
func (s *search) read(ctx context.Context, columns []string, condition string, conditionArgs ...any) error {
	where, args := s.filter.where()
	where, args = where+" AND "+condition, append(args, conditionArgs...)
	if s.text != "" && columns != nil {
		where += " AND (lower(" + strings.Join(columns, ") = lower(?) OR lower(") + ") = lower(?))"
		args = append(args, slices.Repeat([]any{s.text}, len(columns))...)
	}
	found, err := queryAll(ctx, s.journal, scanTransaction, "SELECT "+allColumns+" FROM transactions"+where+" ORDER BY id DESC LIMIT ?",
		append(args, int64(s.filter.Limit-len(s.found)))...)
	s.found = append(s.found, found...)
	return err
}
