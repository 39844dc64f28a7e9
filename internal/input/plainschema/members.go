package plainschema

import (
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// members is a JSON object that keeps its order, which is the order in which a model writes arguments.
type members[T any] []member[T]

type member[T any] struct {
	name  string
	value T
}

// get returns the zero value for a name that is absent.
func (m members[T]) get(name string) (value T) {
	for _, member := range m {
		if member.name == name {
			return member.value
		}
	}
	return value
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (m *members[T]) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() != '{' {
		return errors.New("not an object")
	}
	if _, err := d.ReadToken(); err != nil {
		return err
	}
	for d.PeekKind() != '}' {
		var next member[T]
		if err := json.UnmarshalDecode(d, &next.name); err != nil {
			return err
		}
		if err := json.UnmarshalDecode(d, &next.value); err != nil {
			return err
		}
		*m = append(*m, next)
	}
	_, err := d.ReadToken()
	return err
}

// MarshalJSONTo implements json.MarshalerTo.
func (m members[T]) MarshalJSONTo(e *jsontext.Encoder) error {
	if err := e.WriteToken(jsontext.BeginObject); err != nil {
		return err
	}
	for _, member := range m {
		if err := e.WriteToken(jsontext.String(member.name)); err != nil {
			return err
		}
		if err := json.MarshalEncode(e, member.value); err != nil {
			return err
		}
	}
	return e.WriteToken(jsontext.EndObject)
}
