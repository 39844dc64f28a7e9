package mcp

import (
	"bytes"
	"net/http"
	"strings"
)

// eventReader finds the data of server-sent events in a stream that arrives in pieces.
type eventReader struct {
	// handle gets each event's data, which is valid until it returns.
	handle func(data []byte)
	// comment, if set, is called for each comment.
	comment    func()
	line, data []byte
	afterCR    bool
}

func (e *eventReader) held() int { return len(e.line) + len(e.data) }

func (e *eventReader) read(piece []byte) {
	for len(piece) > 0 {
		if e.afterCR {
			piece, e.afterCR = bytes.TrimPrefix(piece, []byte("\n")), false
		}
		end := bytes.IndexAny(piece, "\r\n")
		if end < 0 {
			e.line = append(e.line, piece...)
			return
		}
		e.line = append(e.line, piece[:end]...)
		piece, e.afterCR = piece[end+1:], piece[end] == '\r'
		e.endLine()
	}
}

func (e *eventReader) endLine() {
	line := bytes.TrimPrefix(e.line, []byte(byteOrderMark))
	if value, isData := bytes.CutPrefix(line, []byte("data:")); isData {
		e.data = append(append(e.data, bytes.TrimPrefix(value, []byte(" "))...), '\n')
	} else if len(line) == 0 && len(e.data) > 0 {
		e.handle(e.data[:len(e.data)-1])
		e.data = e.data[:0]
	} else if e.comment != nil && bytes.HasPrefix(line, []byte(":")) {
		e.comment()
	}
	e.line = e.line[:0]
}

var lineBreaks = strings.NewReplacer("\r", "", "\n", "\ndata: ")

// formatEvent makes an event of a JSON-RPC message.
func formatEvent(message raw) []byte {
	event := bytes.NewBufferString("event: message\ndata: ")
	_, _ = lineBreaks.WriteString(event, string(message)) // a buffer takes everything
	event.WriteString("\n\n")
	return event.Bytes()
}

// writeNow writes and flushes.
func writeNow(w http.ResponseWriter, data []byte) error {
	if _, err := w.Write(data); err != nil {
		return err
	}
	return http.NewResponseController(w).Flush()
}
