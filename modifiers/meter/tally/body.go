package tally

import (
	"bufio"
	"errors"
	"io"
	"iter"
)

const byteOrderMark = "\uFEFF"

var errLongValue = errors.New("a value is too long to read")

// body reads an answer that is one document, as it is written. The walker runs as a
// coroutine that waits for each piece, so a body of any size takes little memory.
type body struct {
	walker *walker
	// resume runs the walker until it has used up the piece, and stop tells it that no more will come.
	resume func() (struct{}, bool)
	stop   func()
	// wait is how the walker hands control back. It returns false after stop.
	wait func(struct{}) bool

	piece []byte
	size  int64

	found document
	err   error
}

func newBody(w *walker) *body {
	b := &body{walker: w, err: io.ErrUnexpectedEOF}
	b.resume, b.stop = iter.Pull(func(yield func(struct{}) bool) {
		b.wait = yield
		text := bufio.NewReaderSize(b, len(byteOrderMark))
		if start, _ := text.Peek(len(byteOrderMark)); string(start) == byteOrderMark {
			_, _ = text.Discard(len(start)) // they are in its buffer
		}
		b.found, b.err = w.read(text)
	})
	return b
}

func (b *body) write(piece []byte) {
	b.piece = piece
	b.resume()
}

// Read is called by the walker alone.
func (b *body) Read(into []byte) (int, error) {
	if b.size-b.walker.decoder.InputOffset() > maxValue {
		return 0, errLongValue
	}
	for len(b.piece) == 0 {
		if !b.wait(struct{}{}) {
			return 0, io.EOF
		}
	}
	n := copy(into, b.piece)
	b.piece = b.piece[n:]
	b.size += int64(n)
	return n, nil
}

func (b *body) end() (document, error) {
	b.stop()
	return b.found, b.err
}
