package pipeline

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// Limits on JSON input. The validator's work grows with a number's magnitude,
// and it spells out each value's place: the keys of all that encloses it.
const (
	MaxValues       = 2_000_000
	MaxPlaceLength  = 512
	MaxDepth        = 64
	MaxNumberLength = 256
	MaxExponent     = 400
)

// ParseJSON reads one JSON value into maps, slices, strings, booleans, nil and
// json.Number. It refuses repeated keys and whatever is past the limits.
func ParseJSON(text []byte) (any, error) {
	p := parsers.Get().(*parser)
	defer p.release()
	p.source, p.text = *bytes.NewBuffer(text), text
	p.Reset(&p.source, jsontext.AllowDuplicateNames(true)) // the maps find those
	value, err := p.value(0)
	if err != nil {
		return nil, fmt.Errorf("%.300s", strings.TrimPrefix(err.Error(), "jsontext: "))
	}
	if _, err := p.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("there is more text after the value")
	}
	return value, nil
}

var parsers = sync.Pool{New: func() any { return new(parser) }}

type parser struct {
	jsontext.Decoder
	source bytes.Buffer
	text   []byte
	values int
	// copied is a piece of the text, up to copiedEnd, which the strings and numbers in it share.
	copied    string
	copiedEnd int
	// open holds what has been read of the unfinished objects and arrays, so that each is made once, at its size.
	open []member
}

type member struct {
	name  string
	value any
}

// release returns the parser to the pool, holding nothing of the text.
func (p *parser) release() {
	const mostKept = 1024
	if clear(p.open); cap(p.open) > mostKept {
		p.open = nil
	}
	p.source, p.text, p.values, p.open = bytes.Buffer{}, nil, 0, p.open[:0]
	p.copied, p.copiedEnd = "", 0
	p.Reset(&p.source)
	parsers.Put(p)
}

// value reads the next value, whose place is so many bytes long.
func (p *parser) value(place int) (any, error) {
	if p.values++; p.values > MaxValues {
		return nil, fmt.Errorf("it has more than %d values", MaxValues)
	}
	switch p.PeekKind() {
	case '{':
		return p.container(place, '}')
	case '[':
		return p.container(place, ']')
	}
	kind, text, err := p.scalar()
	switch kind {
	case '"':
		return text, nil
	case '0':
		return boundedNumber(text)
	case 't', 'f':
		return kind == 't', nil
	}
	return nil, err
}

// scalar reads a key, or a value that holds no others.
func (p *parser) scalar() (jsontext.Kind, string, error) {
	raw, err := p.ReadValue()
	if err != nil {
		return 0, "", err
	}
	kind, end := raw.Kind(), int(p.InputOffset())
	switch {
	case kind != '"':
		return kind, p.cut(end-len(raw), end), nil
	case bytes.IndexByte(raw, '\\') < 0:
		return kind, p.cut(end-len(raw)+1, end-1), nil
	}
	unquoted, err := jsontext.AppendUnquote(make([]byte, 0, 64), raw)
	return kind, string(unquoted), err
}

// cut returns a part of the text that comes after the last. It copies ahead, so that most parts need no allocation.
func (p *parser) cut(start, end int) string {
	const ahead = 4 << 10
	if end > p.copiedEnd {
		p.copiedEnd = min(max(end, start+ahead), len(p.text))
		p.copied = string(p.text[start:p.copiedEnd])
	}
	offset := p.copiedEnd - len(p.copied)
	return p.copied[start-offset : end-offset]
}

// container reads an object or an array, up to its end.
func (p *parser) container(place int, end jsontext.Kind) (any, error) {
	switch _, err := p.ReadToken(); {
	case err != nil:
		return nil, err
	case p.StackDepth() > MaxDepth:
		return nil, fmt.Errorf("it nests deeper than %d levels", MaxDepth)
	case place > MaxPlaceLength:
		return nil, fmt.Errorf("the keys that lead to an object or an array are over %d bytes", MaxPlaceLength)
	}
	first := len(p.open)
	for p.PeekKind() != end {
		var m member
		var err error
		if end == '}' {
			_, m.name, err = p.scalar()
		}
		if err == nil {
			m.value, err = p.value(place + len(m.name))
		}
		if err != nil {
			return nil, err
		}
		if len(p.open) == cap(p.open) { // append would copy a long list five times over
			p.open = slices.Grow(p.open, len(p.open))
		}
		p.open = append(p.open, m)
	}
	if _, err := p.ReadToken(); err != nil {
		return nil, err
	}
	members := p.open[first:]
	p.open = p.open[:first]
	defer clear(members)
	if end == '}' {
		return newObject(members)
	}
	items := make([]any, len(members))
	for i, m := range members {
		items[i] = m.value
	}
	return items, nil
}

func newObject(members []member) (map[string]any, error) {
	object := make(map[string]any, len(members))
	for i, m := range members {
		if object[m.name] = m.value; len(object) <= i {
			return nil, fmt.Errorf("duplicate key %.100q", m.name)
		}
	}
	return object, nil
}

func boundedNumber(text string) (json.Number, error) {
	if len(text) > MaxNumberLength {
		return "", fmt.Errorf("a number is longer than %d characters", MaxNumberLength)
	}
	if i := strings.IndexAny(text, "eE"); i >= 0 {
		if e, err := strconv.Atoi(text[i+1:]); err != nil || e > MaxExponent || e < -MaxExponent {
			return "", fmt.Errorf("the exponent of %s is beyond %d", text, MaxExponent)
		}
	}
	return json.Number(text), nil
}

// AppendJSON appends a value that ParseJSON returned, with sorted keys and
// numbers as they were written.
func AppendJSON(to []byte, value any) []byte {
	switch v := value.(type) {
	case string:
		return appendString(to, v)
	case json.Number:
		return append(to, v...)
	case bool:
		return strconv.AppendBool(to, v)
	case []any:
		to = append(to, '[')
		for i, item := range v {
			if i > 0 {
				to = append(to, ',')
			}
			to = AppendJSON(to, item)
		}
		return append(to, ']')
	case map[string]any:
		members := slices.Grow(make([]member, 0, 8), len(v))
		for name, value := range v {
			members = append(members, member{name, value})
		}
		slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })
		to = append(to, '{')
		for i, m := range members {
			if i > 0 {
				to = append(to, ',')
			}
			to = AppendJSON(append(appendString(to, m.name), ':'), m.value)
		}
		return append(to, '}')
	}
	return append(to, "null"...)
}
