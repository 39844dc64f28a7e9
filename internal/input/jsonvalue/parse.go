// Package jsonvalue reads a buyer's JSON, whose shape is the merchant's to declare, within limits,
// and writes it back in one canonical spelling.
package jsonvalue

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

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

// Parse reads one JSON value into maps, slices, strings, booleans, nil and
// json.Number. It refuses repeated keys and whatever is past the limits.
func Parse(text []byte) (any, error) {
	// The maps find repeated keys, which spares the decoder its own set of them.
	p := parser{decoder: jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true))}
	value, err := p.value(0)
	if err != nil {
		return nil, fmt.Errorf("%.300s", strings.TrimPrefix(err.Error(), "jsontext: "))
	}
	if _, err := p.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("there is more text after the value")
	}
	return value, nil
}

type parser struct {
	decoder *jsontext.Decoder
	values  int
}

// value reads the next value. place is the length of the keys that lead to it.
func (p *parser) value(place int) (any, error) {
	p.values++
	if p.values > MaxValues {
		return nil, fmt.Errorf("it has more than %d values", MaxValues)
	}
	token, err := p.decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	switch kind := token.Kind(); {
	case kind == '"':
		return token.String(), nil
	case kind == '0':
		return boundedNumber(token.String())
	case kind == 't' || kind == 'f':
		return token.Bool(), nil
	case kind == 'n':
		return nil, nil
	case p.decoder.StackDepth() > MaxDepth:
		return nil, fmt.Errorf("it nests deeper than %d levels", MaxDepth)
	case place > MaxPlaceLength:
		return nil, fmt.Errorf("the keys that lead to an object or an array are over %d bytes", MaxPlaceLength)
	case kind == '{':
		return p.object(place)
	}
	return p.array(place)
}

// object reads the members of an object that has begun, and its end.
func (p *parser) object(place int) (map[string]any, error) {
	object := map[string]any{}
	for p.decoder.PeekKind() != '}' {
		token, err := p.decoder.ReadToken()
		if err != nil {
			return nil, err
		}
		name := token.String()
		if _, repeated := object[name]; repeated {
			return nil, fmt.Errorf("duplicate key %.100q", name)
		}
		if object[name], err = p.value(place + len(name)); err != nil {
			return nil, err
		}
	}
	_, err := p.decoder.ReadToken()
	return object, err
}

// array reads the items of an array that has begun, and its end.
func (p *parser) array(place int) ([]any, error) {
	items := []any{}
	for p.decoder.PeekKind() != ']' {
		item, err := p.value(place)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err := p.decoder.ReadToken()
	return items, err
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
