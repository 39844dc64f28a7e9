package delivery

import (
	"net/http"
	"strconv"
)

// Writer carries an answer over HTTP/2, and can keep back its last byte until the handlers return.
//
// A client that knows the length, as curl does, hangs up as soon as it has that many bytes. Go's server
// may then report the write that succeeded as failed, and a buyer who has the result would be owed it.
// Without the last byte no client has finished, so an error is a real one. That byte costs no frame of
// its own, since it goes with the end of the stream.
type Writer struct {
	http.ResponseWriter
	keepsLastByte bool
	written       int64
	// ended says that the last byte is in the server's buffer.
	ended bool
}

// KeepLastByte applies to an answer that has not begun, if it declares its length.
func (w *Writer) KeepLastByte() { w.keepsLastByte = true }

func (w *Writer) Write(data []byte) (int, error) {
	w.written += int64(len(data))
	if !w.keepsLastByte || len(data) == 0 || w.Header().Get("Content-Length") != strconv.FormatInt(w.written, 10) {
		return w.ResponseWriter.Write(data)
	}

	last := len(data) - 1
	if n, err := w.ResponseWriter.Write(data[:last]); err != nil {
		return n, err
	}
	if err := w.FlushError(); err != nil {
		return last, err
	}
	w.ended = true
	n, err := w.ResponseWriter.Write(data[last:])
	return last + n, err
}

// FlushError is what an http.ResponseController calls to flush.
func (w *Writer) FlushError() error {
	if w.ended {
		return nil
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Flush implements http.Flusher.
func (w *Writer) Flush() { _ = w.FlushError() }

// Unwrap lets an http.ResponseController set deadlines.
func (w *Writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }
