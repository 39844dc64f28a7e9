package journal

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"iter"
	"slices"
	"sort"
	"strings"
	"time"
)

// searchColumns are those that Search compares with its text. Revenue is broken down by the first three.
var searchColumns = [...]string{"capability", "rail", "channel", "payer", "funds", "reference", "refund_reference", "request_id", "subject"}

var payerColumn = slices.Index(searchColumns[:], "payer")

// searchStatuses gives each payment status its place in the low bits of a term.
var searchStatuses = []PaymentStatus{Reserved, Unknown, Settled, Released, Refused, Refunded}

const (
	statusBits = 3
	// blocksPerRead bounds how long a search keeps a connection from sales.
	blocksPerRead = 64
	// latest is how long after its id was made a transaction may still reach the journal.
	latest = 5 * time.Minute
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

// payerTerm is the payer's at any site, and in either kind of money.
func payerTerm(payer string) uint32 { return term("", "", "payer", payer) }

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
	if f.indexed() {
		err := s.read(ctx, searchColumns[:], "1 = 1")
		return s.found, err
	}

	last, err := j.lastSummarized(ctx)
	if err == nil && (f.After == "" || f.After > last) {
		s.filter.After = ""
		err = s.read(ctx, searchColumns[:], "id > ? AND id < ?", last, cmp.Or(storable(f.After), "~"))
	}
	if err == nil && last != "" {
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
	s.filter.After = ""
	for b, err := range s.journal.outlines(ctx, stretch{below: min(last, before)}) {
		if err != nil || s.done() {
			return err
		}
		columns := searchColumns[:]
		if !b.changed {
			columns = s.columnsIn(b.terms)
		}
		if columns == nil {
			continue
		}
		if err := s.read(ctx, columns, "id > ? AND id <= ? AND id <> ?", b.after, min(b.last, last, before), before); err != nil {
			return err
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

// outline is what a search knows of a block without reading its transactions.
type outline struct {
	after, last string
	terms       terms
	// changed says that some transaction has changed since the terms were listed.
	changed bool
	// counted is when the block was last known to hold every transaction in its range.
	counted time.Time
}

// outlines yields the blocks that overlap a stretch, newest first. An error is the last thing that it yields.
func (j *Journal) outlines(ctx context.Context, ids stretch) iter.Seq2[outline, error] {
	scan := func(rows *sql.Rows) (b outline, err error) {
		err = rows.Scan(&b.after, &b.last, (*[]byte)(&b.terms), instant{&b.counted}, &b.changed)
		return b, err
	}
	return func(yield func(outline, error) bool) {
		for below := cmp.Or(ids.below, "~"); below != ""; {
			blocks, err := queryAll(ctx, j, scan, `SELECT after_id, last_id, terms, built_at + (recount_at - built_at) / `+recountGrowth+`,
				EXISTS (SELECT 1 FROM summary_changes WHERE transaction_id > b.after_id AND transaction_id <= b.last_id)
				FROM summary_blocks b WHERE after_id < ? ORDER BY after_id DESC LIMIT ?`, below, int64(blocksPerRead))
			if err != nil {
				yield(outline{}, err)
			}
			below = ""
			for _, b := range blocks {
				if below = b.after; b.last <= ids.above || !yield(b, nil) {
					return
				}
			}
		}
	}
}

// stretches returns, in the filter's order, the ids that can hold what it
// selects: all, but for the blocks that the summary shows to lack its payer.
func (j *Journal) stretches(ctx context.Context, f Filter) ([]stretch, error) {
	var all []stretch
	rest := f.ids()
	if f.Payer != "" && !f.indexed() {
		payer := payerTerm(storable(f.Payer))
		for b, err := range j.outlines(ctx, rest) {
			if err != nil {
				return nil, err
			}
			if b.terms.has(payer, "") || b.counted.Sub(idTime(b.last)) < latest {
				continue
			}
			// Ids are of one length, so none lies between an id and itself with a 0 after it.
			if rest.below != b.last+"0" {
				all = append(all, stretch{b.last, rest.below})
			}
			rest.below = b.after + "0"
		}
	}
	if all = append(all, rest); !f.NewestFirst {
		slices.Reverse(all)
	}
	return all, nil
}
