package meter

import (
	"bytes"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// maxDocument is the largest body, or event of a stream, in which usage is looked for.
const maxDocument = pipeline.MaxHeldResult

// usage passes an answer on, and picks each rate's count out of it.
type usage struct {
	http.ResponseWriter
	rates  []Rate
	counts []string // by rate; empty until reported

	status int
	// inBody says that some rate has a pointer.
	inBody bool
	// streamed answers have a document on each line, and events one in the data lines of each event.
	streamed, events bool
	// line is what has not been looked at yet, and event the data of the event so far.
	line, event []byte
	overflowed  bool
	// done says that the stream has announced its end, after which clients hang up.
	done bool
}

func (u *usage) Unwrap() http.ResponseWriter { return u.ResponseWriter }

func (u *usage) WriteHeader(status int) {
	if u.status == 0 && status >= http.StatusOK {
		u.status = status
		contentType := pipeline.MediaType(u.Header().Get("Content-Type"))
		u.streamed, u.events = pipeline.IsStream(contentType), contentType == "text/event-stream"
		for i, rate := range u.rates {
			u.counts[i] = u.Header().Get(rate.Header)
			u.inBody = u.inBody || rate.Pointer != ""
		}
	}
	u.ResponseWriter.WriteHeader(status)
}

func (u *usage) Write(data []byte) (int, error) {
	if u.status == 0 {
		u.WriteHeader(http.StatusOK)
	}
	if u.inBody {
		u.read(data)
	}
	return u.ResponseWriter.Write(data)
}

func (u *usage) read(data []byte) {
	for part := range bytes.Lines(data) {
		if u.overflowed = u.overflowed || len(u.line)+len(u.event)+len(part) > maxDocument; u.overflowed {
			return
		}
		if u.line = append(u.line, part...); u.streamed && part[len(part)-1] == '\n' {
			u.endLine()
		}
	}
}

func (u *usage) endLine() {
	line := bytes.Trim(u.line, "\r\n\x1e\uFEFF") // JSON sequences begin each record with RS
	u.line = u.line[:0]
	data, isData := bytes.CutPrefix(line, []byte("data:"))
	switch {
	case !u.events:
		u.look(line)
	case isData && string(bytes.TrimSpace(data)) == "[DONE]":
		u.done = true
	case isData:
		u.event = append(append(u.event, data...), '\n')
	case len(line) == 0:
		u.look(u.event)
		u.event = u.event[:0]
	}
}

// look takes the counts that one JSON document has.
func (u *usage) look(document []byte) {
	for i, rate := range u.rates {
		if rate.Pointer == "" {
			continue
		}
		if count := numberAt(document, rate.Pointer); count != "" {
			u.counts[i] = count
		}
	}
}

// end reads what is left. The counts in an answer that was not seen to its end
// are only running totals, so they are dropped.
func (u *usage) end(complete bool) {
	u.endLine()
	u.look(u.event)
	for i, rate := range u.rates {
		if rate.Pointer != "" && (u.overflowed || !complete && !u.done) {
			u.counts[i] = ""
		}
	}
}

// numberAt returns the number at a JSON pointer, as written, or "".
func numberAt(document []byte, pointer jsontext.Pointer) string {
	d := jsontext.NewDecoder(bytes.NewBuffer(document), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
	for {
		token, err := d.ReadToken()
		if err != nil {
			return ""
		}
		if kind := token.Kind(); kind == '0' && d.StackPointer() == pointer {
			return token.String()
		} else if kind != '{' && kind != '[' || d.StackPointer().Contains(pointer) {
			continue
		}
		// Nothing in this object or array is on the way.
		for kind := d.PeekKind(); kind != '}' && kind != ']'; kind = d.PeekKind() {
			if d.SkipValue() != nil {
				return ""
			}
		}
	}
}
