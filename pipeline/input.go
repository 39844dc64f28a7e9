package pipeline

import (
	"crypto/sha256"
	"errors"
	"io"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/jsonvalue"
)

// BodyField is the field that holds a body that is neither a JSON object nor a form.
const BodyField = "body"

// Input is a call's path parameters, query and body as one object.
type Input struct {
	// Fields holds values as jsonvalue.Parse returns them. Their shape is the
	// merchant's to declare, so they can have no Go type.
	Fields map[string]any
	// Verbatim is what the caller sent over HTTP. Without it, Fields are encoded for the backend.
	Verbatim *Verbatim
	// Problem is why the input could not be read.
	Problem *Problem
	// Absent says that the caller gave no input beside the path, as a directory's probe does.
	Absent bool

	size   int // of the text that it was read from
	digest []byte
}

// Verbatim is an HTTP request's own encoding of its input.
type Verbatim struct {
	Query string
	Body  []byte
	// Subtree is what Route.Subtree returns for the request's path.
	Subtree []string
	// Unread stands in for Body, if the capability PassesBodyUnread.
	Unread io.ReadCloser
}

// JSONInput reads the input of a channel whose input is one JSON object.
func JSONInput(text []byte) Input {
	if len(text) == 0 || string(text) == "null" {
		return Input{Fields: map[string]any{}, Absent: true}
	}
	value, err := jsonvalue.Parse(text)
	fields, isObject := value.(map[string]any)
	switch {
	case err != nil:
		return Input{Problem: NewProblem(InputInvalid, "The input is not usable JSON: %v.", err)}
	case !isObject:
		return Input{Problem: NewProblem(InputInvalid, "The input must be a JSON object.")}
	}
	return Input{Fields: fields, Absent: len(fields) == 0, size: len(text)}
}

// Digest is the SHA-256 of the fields as JSON with sorted keys.
func (in *Input) Digest() []byte {
	if in.digest == nil {
		if in.Verbatim != nil {
			in.size = len(in.Verbatim.Body) + len(in.Verbatim.Query)
		}
		sum := sha256.Sum256(jsonvalue.Append(slices.Grow(make([]byte, 0, 256), in.size), in.Fields))
		in.digest = sum[:]
	}
	return in.digest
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

// Text is a value as it is written in a path, a query or a form.
func Text(value any) string {
	switch v := value.(type) {
	case nil:
		return ""
	case string:
		return v
	}
	return string(jsonvalue.Append(nil, value))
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
	path, problem := p.backendPath(req)
	if problem != nil {
		return problem
	}
	var err error
	if req.backend, err = p.encode(req, path); err != nil {
		return InvalidInput(FieldError{Message: err.Error()})
	}
	return nil
}

// isProbe reports whether a request with this problem only asks for the price, as directories do. Such a
// request has no proof and no input, and its path parameters are either valid or left as their names.
func (r *Request) isProbe(problem *Problem) bool {
	if r.Rail != "" || !r.Input.Absent {
		return false
	}
	if r.Input.Verbatim == nil { // on other channels, the caller's path is not the capability's
		return true
	}
	for _, field := range problem.Fields {
		name := field.Field
		text, inPath := r.Caller.Parameters[name]
		if inPath && text != "{"+name+"}" && text != ":"+name {
			return false
		}
	}
	return true
}
