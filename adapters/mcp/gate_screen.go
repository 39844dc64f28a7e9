package mcp

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Screen implements pipeline.Screen. Many MCP servers answer on every path, so
// with a gate no tools/call may go round it, nor a body that could hide one.
func (a *Adapter) Screen(r *http.Request) *pipeline.Problem {
	if a.Gate == nil || r.ContentLength == 0 || r.Body == nil {
		return nil
	}
	var seen bytes.Buffer
	body := r.Body
	hides := encoded(r.Header) || mayCall(io.TeeReader(body, &seen), a.maxBody)
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(&seen, body), body}
	if hides {
		return pipeline.NewProblem(pipeline.NotFound, "This site takes MCP tool calls only at %s. Elsewhere it takes no compressed body, and JSON only in UTF-8 and up to %d bytes.", a.Path, a.maxBody)
	}
	return nil
}

func encoded(h http.Header) bool {
	return h["Content-Encoding"] != nil || slices.ContainsFunc(h["Content-Type"], func(value string) bool {
		label, err := pipeline.ParseContentType(value)
		return (err != nil || !label.UTF8()) && strings.Contains(strings.ToLower(value), "json")
	})
}

// unescaper undoes the JSON escapes of the characters in tools/call.
var unescaper = strings.NewReplacer(`\/`, "/", `\u002f`, "/", `\u0074`, "t", `\u006f`, "o", `\u006c`, "l", `\u0073`, "s", `\u0063`, "c", `\u0061`, "a")

// longestSpelling is the length of "tools/call", in its quotes, with every character escaped.
const longestSpelling = 2 + 6*len(methodCall)

// mayCall reads no further than the first character of a body that is not JSON.
// It does not parse the rest, because servers accept more than any one parser does.
func mayCall(body io.Reader, limit int64) bool {
	limited := &io.LimitedReader{R: body, N: limit + 1}
	reader := bufio.NewReader(limited)
	const padding = " \t\r\n\x00\xef\xbb\xbf\xfe\xff" // with byte-order marks, and the zeros of UTF-16
	for {
		first, err := reader.ReadByte()
		switch {
		case err != nil:
			return limited.N == 0
		case first == '{' || first == '[':
			return namesCall(reader) || limited.N == 0
		case strings.IndexByte(padding, first) < 0:
			return false
		}
	}
}

// namesCall looks for the method's name a piece at a time. A body that breaks off could have held it.
func namesCall(body io.Reader) bool {
	piece := make([]byte, 32<<10)
	var overlap string
	for {
		n, err := body.Read(piece)
		text := overlap + strings.ReplaceAll(string(piece[:n]), "\x00", "")
		if strings.Contains(unescaper.Replace(strings.ToLower(text)), `"`+methodCall+`"`) {
			return true
		}
		if err != nil {
			return !errors.Is(err, io.EOF)
		}
		overlap = text[max(0, len(text)-longestSpelling):]
	}
}
