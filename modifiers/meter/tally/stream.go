package tally

import "bytes"

// passage says whether the buyer gets an event, and when.
type passage int

const (
	shown passage = iota
	hidden
	// delayed is shown once the next event has been read.
	delayed
)

// stream splits an answer into its events: those of SSE, or else its lines.
type stream struct {
	sse bool
	// take is given each event's data.
	take func(data []byte) passage
	// skip is told of an event that is too long to read.
	skip func()

	// raw is the event so far, as it came, and lineStart is where its last line begins.
	raw       []byte
	lineStart int
	// data joins the event's data lines.
	data []byte
	// skipping says that the event is too long, and midLine that its last line has begun.
	skipping, midLine bool

	// ready holds the events that the buyer is to get, and waiting the one that is delayed.
	ready, waiting []byte
}

// split reads a piece of the stream. It returns the events that are now whole, which are valid until the next call.
func (s *stream) split(piece []byte) []byte {
	s.ready = s.ready[:0]
	for part := range bytes.Lines(piece) {
		if !s.skipping && len(s.raw)+len(part) > maxValue {
			s.beginSkipping()
		}
		if s.skipping {
			s.passOver(part)
			continue
		}
		s.raw = append(s.raw, part...)
		if endsLine(part) {
			s.endLine()
		}
	}
	return s.ready
}

// end returns what the buyer has yet to get. If the stream is complete, its last event needs no end of its own.
func (s *stream) end(complete bool) []byte {
	s.ready = s.ready[:0]
	if complete {
		s.endLine()
		s.endEvent()
	}
	s.release()
	return s.ready
}

func endsLine(part []byte) bool { return part[len(part)-1] == '\n' }

func (s *stream) endLine() {
	line := bytes.Trim(s.raw[s.lineStart:], "\r\n\x1e"+byteOrderMark) // JSON sequences begin each record with RS
	s.lineStart = len(s.raw)
	data, isData := bytes.CutPrefix(line, []byte("data:"))
	switch {
	case !s.sse:
		s.data = append(s.data, line...)
		s.endEvent()
	case isData:
		s.data = append(append(s.data, data...), '\n')
		if isDone(s.data) { // clients hang up on this line
			s.endEvent()
		}
	case len(line) == 0 || len(s.data) == 0 && line[0] == ':': // a comment keeps the connection alive, so it does not wait
		s.endEvent()
	}
}

func isDone(data []byte) bool { return string(bytes.TrimSpace(data)) == "[DONE]" }

func (s *stream) endEvent() {
	verdict := shown
	if data := bytes.TrimSpace(s.data); len(data) > 0 {
		verdict = s.take(data)
	}
	s.release()
	switch verdict {
	case shown:
		s.ready = append(s.ready, s.raw...)
	case delayed:
		s.waiting = append(s.waiting, s.raw...)
	case hidden:
	}
	s.forgetEvent()
}

func (s *stream) release() {
	s.ready = append(s.ready, s.waiting...)
	s.waiting = s.waiting[:0]
}

func (s *stream) forgetEvent() {
	s.raw = s.raw[:0]
	s.data = s.data[:0]
	s.lineStart = 0
}

func (s *stream) beginSkipping() {
	s.skip()
	s.skipping = true
	s.midLine = s.lineStart < len(s.raw)
	s.release()
	s.ready = append(s.ready, s.raw...)
	s.forgetEvent()
}

// passOver passes on a part of an event that is too long, and looks for the event's end.
func (s *stream) passOver(part []byte) {
	s.ready = append(s.ready, part...)
	s.midLine = s.midLine || len(bytes.Trim(part, "\r\n")) > 0
	if endsLine(part) {
		s.skipping = s.sse && s.midLine
		s.midLine = false
	}
}
