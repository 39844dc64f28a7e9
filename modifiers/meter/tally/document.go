package tally

import (
	"bytes"
	"io"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// document is what one JSON document of an answer says: its whole body, or one event of its stream.
type document struct {
	// counts are those of the watched ones that it has, as written.
	counts map[jsontext.Pointer]string
	// kind is its "type", by which Anthropic's and the Responses API's events differ.
	kind string
	// text totals the bytes of its generated text, and longest is the size of the longest such string.
	text, longest int

	hasError, hasUsage bool
	// hasChoices says that it is a chat completion or a chunk of one, and choices how many it has.
	hasChoices bool
	choices    int
	// finishes says that one of them has a finish_reason.
	finishes bool
}

// textNames are the members in which model servers put what they generate.
var textNames = map[string]bool{
	"content": true, "text": true, "delta": true, "response": true, "refusal": true,
	"reasoning": true, "reasoning_content": true, "thinking": true, "arguments": true, "partial_json": true,
}

func (d *document) failed() bool {
	return d.hasError || d.kind == "error" || d.kind == "response.failed"
}

// ends reports whether it is the last event of a stream that went well.
func (d *document) ends() bool {
	isLast := d.kind == "message_stop" || d.kind == "response.completed" || d.kind == "response.incomplete"
	return isLast || d.hasChoices && d.onlyUsage()
}

// repeatsText reports whether it is one of the Responses API's events that restate what its deltas have brought.
func (d *document) repeatsText() bool {
	return strings.HasPrefix(d.kind, "response.") && !strings.HasSuffix(d.kind, ".delta")
}

// familiar reports whether it is an event of a known shape, in which no text means that nothing was generated.
func (d *document) familiar() bool {
	for _, prefix := range []string{"response.", "message_", "content_block_", "ping"} {
		if strings.HasPrefix(d.kind, prefix) {
			return true
		}
	}
	return d.hasChoices || d.failed()
}

// onlyUsage reports whether it is the chunk that stream_options.include_usage adds to a chat completion.
func (d *document) onlyUsage() bool {
	return d.hasUsage && d.choices == 0 && d.kind == "" && !d.failed()
}

// Watch is the counts to look for in answers. It is used concurrently.
type Watch struct {
	// places maps each place of a count, spelled as a walker's path, to its Canonical pointer.
	places map[string]jsontext.Pointer
}

// envelopes are what the Responses API and Anthropic's put around "usage" in some of their events.
var envelopes = []jsontext.Pointer{"/response", "/message"}

// Canonical returns where a whole answer has the count that an event has at this pointer.
func Canonical(pointer jsontext.Pointer) jsontext.Pointer {
	for _, envelope := range envelopes {
		if (envelope + "/usage").Contains(pointer) {
			return pointer[len(envelope):]
		}
	}
	return pointer
}

// NewWatch watches for these counts, whether or not the answer is streamed.
func NewWatch(pointers ...jsontext.Pointer) Watch {
	watch := Watch{places: map[string]jsontext.Pointer{}}
	for _, pointer := range pointers {
		pointer = Canonical(pointer)
		watch.places[pathOf(pointer)] = pointer
		if jsontext.Pointer("/usage").Contains(pointer) {
			for _, envelope := range envelopes {
				watch.places[pathOf(envelope+pointer)] = pointer
			}
		}
	}
	return watch
}

// separator begins each step of a path. A path is a pointer that needs no escapes.
const separator = "\x00"

func pathOf(pointer jsontext.Pointer) string {
	var path strings.Builder
	for token := range pointer.Tokens() {
		path.WriteString(separator + token)
	}
	return path.String()
}

// lenient reads whatever a client would.
var lenient = []jsontext.Options{jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)}

// walker reads documents in one pass each, and keeps none of their content.
type walker struct {
	watch   Watch
	decoder jsontext.Decoder
	path    []byte
	text    []byte
	found   document
}

func (w *walker) read(from io.Reader) (document, error) {
	w.decoder.Reset(from, lenient...)
	w.path = w.path[:0]
	w.found = document{}
	err := w.value()
	return w.found, err
}

func (w *walker) value() error {
	kind := w.decoder.PeekKind()
	if w.decoder.StackDepth() == 1 {
		w.noteMember(kind)
	}
	if kind == '{' || kind == '[' {
		return w.container(kind)
	}
	raw, err := w.decoder.ReadValue()
	if err != nil || kind == 'n' {
		return err
	}
	if kind == '"' {
		w.text, _ = jsontext.AppendUnquote(w.text[:0], raw) // it only replaces invalid UTF-8
		raw = w.text
		w.noteString()
	}
	if pointer, watched := w.watch.places[string(w.path)]; watched {
		if w.found.counts == nil {
			w.found.counts = map[jsontext.Pointer]string{}
		}
		w.found.counts[pointer] = string(raw)
	}
	return nil
}

func (w *walker) container(kind jsontext.Kind) error {
	if _, err := w.decoder.ReadToken(); err != nil {
		return err
	}
	own := len(w.path)
	length := 0
	for ; w.decoder.PeekKind() != '}' && w.decoder.PeekKind() != ']'; length++ {
		w.path = append(w.path[:own], separator...)
		if kind == '[' {
			w.path = strconv.AppendInt(w.path, int64(length), 10)
		} else if err := w.appendName(); err != nil {
			return err
		}
		if err := w.value(); err != nil {
			return err
		}
	}
	if string(w.path[:own]) == separator+"choices" {
		w.found.choices = length
	}
	_, err := w.decoder.ReadToken()
	return err
}

func (w *walker) appendName() error {
	name, err := w.decoder.ReadValue()
	if err == nil {
		w.path, _ = jsontext.AppendUnquote(w.path, name) // it only replaces invalid UTF-8
	}
	return err
}

// noteMember looks at a member of the document itself.
func (w *walker) noteMember(kind jsontext.Kind) {
	switch string(w.path) {
	case separator + "error":
		w.found.hasError = kind == '{' || kind == '"'
	case separator + "usage":
		w.found.hasUsage = kind == '{'
	case separator + "choices":
		w.found.hasChoices = true
	}
}

func (w *walker) noteString() {
	name := w.path[bytes.LastIndex(w.path, []byte(separator))+1:]
	switch {
	case textNames[string(name)]:
		w.found.text += len(w.text)
		w.found.longest = max(w.found.longest, len(w.text))
	case string(name) == "finish_reason" && len(w.text) > 0:
		w.found.finishes = true
	case string(w.path) == separator+"type":
		w.found.kind = string(w.text)
	case string(w.path) == separator+"error":
		w.found.hasError = len(w.text) > 0
	}
}
