package report

import "time"

// Span is a unit of the calendar.
type Span string

// The spans. Totals are kept for each, in UTC.
const (
	// quarterHour divides every time zone's offset, so any zone's days are made of these.
	quarterHour Span = "quarter"
	Hour        Span = "hour"
	Day         Span = "day"
	Month       Span = "month"
)

// spans are from the longest to the shortest.
var spans = []Span{Month, Day, Hour, quarterHour}

// Start returns when the span n after the one that holds t begins, in t's time zone.
func (s Span) Start(t time.Time, n int) time.Time {
	switch s {
	case Month:
		return midnight(t.Year(), t.Month()+time.Month(n), 1, t.Location())
	case Day:
		return midnight(t.Year(), t.Month(), t.Day()+n, t.Location())
	}
	length := time.Hour
	if s == quarterHour {
		length /= 4
	}
	_, seconds := t.Zone()
	offset := time.Duration(seconds) * time.Second
	return t.Add(offset).Truncate(length).Add(time.Duration(n)*length - offset)
}

// midnight returns a day's first moment, also where the clocks skip or repeat midnight.
func midnight(year int, month time.Month, day int, zone *time.Location) time.Time {
	t := time.Date(year, month, day, 0, 0, 0, 0, zone)
	if t.Hour() > 12 { // it has landed in the day before
		_, t = t.ZoneBounds()
	}
	if before := t.Add(-time.Hour); before.Day() == t.Day() {
		return before
	}
	return t
}

// interval includes since, and excludes until.
type interval struct{ since, until time.Time }

func (i interval) empty() bool { return !i.since.Before(i.until) }

// piece is an interval that is made of whole spans in UTC or, if it has no span, holds none.
type piece struct {
	interval
	span Span
}

// pieces cuts an interval into the longest spans that fit.
func (i interval) pieces(among []Span) []piece {
	if i.empty() {
		return nil
	}
	if len(among) == 0 {
		return []piece{{interval: i}}
	}
	span, shorter := among[0], among[1:]
	whole := interval{span.Start(i.since.UTC().Add(-time.Nanosecond), 1), span.Start(i.until.UTC(), 0)}
	if whole.empty() {
		return i.pieces(shorter)
	}
	all := interval{i.since, whole.since}.pieces(shorter)
	all = append(all, piece{whole, span})
	return append(all, interval{whole.until, i.until}.pieces(shorter)...)
}
