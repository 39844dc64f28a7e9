package failure

import (
	"bytes"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// children yields an object's members by name, or an array's items by index, without copying them.
// It is as lenient as buyers' parsers are, and stops at the first thing that is not JSON.
func children(value jsontext.Value) func(yield func(string, jsontext.Value) bool) {
	return func(yield func(string, jsontext.Value) bool) {
		kind := value.Kind()
		if kind != '{' && kind != '[' {
			return
		}
		decoder := jsontext.NewDecoder(bytes.NewBuffer(value),
			jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		_, _ = decoder.ReadToken() // the bracket that Kind has seen
		for index := 0; ; index++ {
			name := strconv.Itoa(index)
			if kind == '{' {
				token, err := decoder.ReadToken()
				if err != nil || token.Kind() != '"' {
					return
				}
				name = token.String()
			}
			child, err := decoder.ReadValue()
			if err != nil {
				return
			}
			end := int(decoder.InputOffset())
			if !yield(name, value[end-len(child):end]) {
				return
			}
		}
	}
}

// find returns the value that a pointer names, or nil.
func find(value jsontext.Value, pointer jsontext.Pointer) jsontext.Value {
	for wanted := range pointer.Tokens() {
		var found jsontext.Value
		for name, child := range children(value) {
			if name == wanted {
				found = child
				break
			}
		}
		value = found
	}
	return value
}

// text returns a string's content, and any other value as it is written.
func text(value jsontext.Value) string {
	if value.Kind() != '"' {
		return string(value)
	}
	content, _ := jsontext.AppendUnquote(nil, value) // invalid UTF-8 is replaced
	return string(content)
}

// isBlank reports whether a value is absent, null, false, zero or empty.
func isBlank(value jsontext.Value) bool {
	switch value.Kind() {
	case 't':
		return false
	case '"':
		return text(value) == ""
	case '0':
		number, err := strconv.ParseFloat(string(value), 64)
		return err == nil && number == 0
	}
	for range children(value) {
		return false
	}
	return true
}

// failedGraphQL reports whether an answer has errors and no data. A batch has failed if all of its answers have.
func failedGraphQL(body jsontext.Value) bool {
	if body.Kind() != '[' {
		return failedOperation(body)
	}
	for _, answer := range children(body) {
		if !failedOperation(answer) {
			return false
		}
	}
	return !isBlank(body)
}

// failedOperation takes null fields for no data, since that is what a resolver's error leaves.
// A field with any value makes the answer a sale, or one bad field would make every query free.
func failedOperation(answer jsontext.Value) bool {
	if isBlank(find(answer, "/errors")) {
		return false
	}
	for _, field := range children(find(answer, "/data")) {
		if field.Kind() != 'n' {
			return false
		}
	}
	return true
}
