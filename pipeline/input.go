package pipeline

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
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

// BodyField is the field that holds a body that is neither a JSON object nor a form.
const BodyField = "body"

// Input is a call's path parameters, query and body as one object.
type Input struct {
	// Fields holds values as ParseJSON returns them. Their shape is the
	// merchant's to declare, so they can have no Go type.
	Fields map[string]any
	// Verbatim is what the caller sent over HTTP. Without it, Fields are encoded for the backend.
	Verbatim *Verbatim
	// Problem is why the input could not be read.
	Problem *Problem
	// Absent says that the caller gave no input at all, as a directory's probe does.
	Absent bool

	digest []byte
}

// Verbatim is an HTTP request's own encoding of its input.
type Verbatim struct {
	Query string
	Body  []byte
}

// JSONInput reads the input of a channel whose input is one JSON object.
func JSONInput(text []byte) Input {
	if len(text) == 0 || string(text) == "null" {
		return Input{Fields: map[string]any{}, Absent: true}
	}
	value, err := ParseJSON(text)
	fields, isObject := value.(map[string]any)
	switch {
	case err != nil:
		return Input{Problem: NewProblem(InputInvalid, "The input is not usable JSON: %v.", err)}
	case !isObject:
		return Input{Problem: NewProblem(InputInvalid, "The input must be a JSON object.")}
	}
	return Input{Fields: fields, Absent: len(fields) == 0}
}

// Digest is the SHA-256 of the fields as JSON with sorted keys.
func (in *Input) Digest() []byte {
	if in.digest == nil {
		sum := sha256.Sum256(AppendJSON(make([]byte, 0, 256), in.Fields))
		in.digest = sum[:]
	}
	return in.digest
}

var decoders = sync.Pool{New: func() any { return new(jsontext.Decoder) }}

// ParseJSON reads one JSON value into maps, slices, strings, booleans, nil and
// json.Number. It refuses repeated keys and whatever is past the limits.
func ParseJSON(text []byte) (any, error) {
	d := decoders.Get().(*jsontext.Decoder)
	d.Reset(bytes.NewBuffer(text))
	defer func() {
		d.Reset(new(bytes.Buffer)) // do not pin the text
		decoders.Put(d)
	}()
	value, err := (&parser{Decoder: d}).value(0)
	if err != nil {
		return nil, fmt.Errorf("%.300s", strings.TrimPrefix(err.Error(), "jsontext: "))
	}
	if _, err := d.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("there is more text after the value")
	}
	return value, nil
}

type parser struct {
	*jsontext.Decoder
	values int
}

// value reads the next value, whose place is so many bytes long.
func (d *parser) value(place int) (any, error) {
	token, err := d.ReadToken()
	if err != nil {
		return nil, err
	}
	if d.StackDepth() > MaxDepth {
		return nil, fmt.Errorf("it nests deeper than %d levels", MaxDepth)
	}
	if d.values++; d.values > MaxValues {
		return nil, fmt.Errorf("it has more than %d values", MaxValues)
	}
	if place > MaxPlaceLength && (token.Kind() == '[' || token.Kind() == '{') {
		return nil, fmt.Errorf("the keys that lead to an object or an array are over %d bytes", MaxPlaceLength)
	}
	switch token.Kind() {
	case '"':
		return token.String(), nil
	case 't', 'f':
		return token.Bool(), nil
	case '0':
		return boundedNumber(token.String())
	case '[':
		items := []any{}
		for d.PeekKind() != ']' {
			item, err := d.value(place)
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
		_, err = d.ReadToken()
		return items, err
	case '{':
		fields := map[string]any{}
		for d.PeekKind() != '}' {
			name, err := d.ReadToken()
			if err != nil {
				return nil, err
			}
			key := name.String() // the token is void after the next read
			if fields[key], err = d.value(place + len(key)); err != nil {
				return nil, err
			}
		}
		_, err = d.ReadToken()
		return fields, err
	}
	return nil, nil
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

// ParseForm reads a query or a form. A semicolon is text, as in ids=1;2, unless
// a backend that splits on it would find another field.
func ParseForm(encoded string) (url.Values, error) {
	for pair := range strings.SplitSeq(encoded, "&") {
		if before, after, found := strings.Cut(pair, ";"); found && (strings.Contains(after, "=") || !strings.Contains(before, "=")) {
			return nil, errors.New("write a semicolon as %3B")
		}
	}
	return url.ParseQuery(strings.ReplaceAll(encoded, ";", "%3B"))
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
		to = append(to, '{')
		for i, name := range slices.Sorted(maps.Keys(v)) {
			if i > 0 {
				to = append(to, ',')
			}
			to = AppendJSON(append(appendString(to, name), ':'), v[name])
		}
		return append(to, '}')
	}
	return append(to, "null"...)
}

// Text is a value as it is written in a path, a query or a form.
func Text(value any) string {
	switch v := value.(type) {
	case nil:
		return ""
	case string:
		return v
	}
	return string(AppendJSON(nil, value))
}

// InvalidInput is the problem for fields that are wrong.
func InvalidInput(fields ...FieldError) *Problem {
	parts := make([]string, len(fields))
	for i, f := range fields {
		parts[i] = strings.TrimPrefix(f.Field+": "+f.Message, ": ")
	}
	problem := NewProblem(InputInvalid, "The input is invalid: %s.", strings.Join(parts, "; "))
	problem.Fields = fields
	return problem
}

// validate checks everything about the input that could stop the call, so that
// nobody is charged for it.
func (p *Pipeline) validate(req *Request) *Problem {
	if req.Input.Problem != nil {
		return req.Input.Problem
	}
	c := req.Capability
	if violations := c.schema.Validate(req.Input.Fields); violations != nil {
		fields := make([]FieldError, len(violations))
		for i, v := range violations {
			fields[i] = FieldError(v)
		}
		return InvalidInput(fields...)
	}
	if c.Backend.IsZero() {
		return nil
	}
	var err error
	if req.backend, err = p.encode(req); err != nil {
		return InvalidInput(FieldError{Message: err.Error()})
	}
	return nil
}
