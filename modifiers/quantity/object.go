package quantity

import (
	"encoding/json"
	"fmt"
	"math"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
)

// reading is one input as an expression sees it.
type reading struct {
	// ambiguous is set once the expression has looked for a key that a backend could find under
	// another spelling. It is kept here because CEL's || and && swallow errors.
	ambiguous error
}

// members copies an object of parsed JSON with its values as CEL's.
func (r *reading) members(fields map[string]any) map[string]any {
	members := make(map[string]any, len(fields))
	for name, field := range fields {
		members[name] = r.value(field)
	}
	return members
}

// value takes 2.0 and 2e0 for integers, as JSON Schema does.
func (r *reading) value(value any) any {
	switch v := value.(type) {
	case map[string]any:
		members := types.NewStringInterfaceMap(types.DefaultTypeAdapter, r.members(v))
		return &object{Mapper: members, reading: r, fields: v}
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = r.value(item)
		}
		return items
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n
		}
		f, _ := v.Float64() // infinite when out of range
		if f == math.Trunc(f) && math.Abs(f) < 1<<53 {
			return int64(f)
		}
		return f
	}
	return value
}

// object is a nested object. The schema need not declare its keys, so their
// other spellings are sought as the expression looks each one up.
type object struct {
	traits.Mapper
	reading *reading
	fields  map[string]any
	// spellings lists its keys by what a backend could read them as. It is made at the first look-up.
	spellings map[string][]string
}

func (o *object) Find(key ref.Val) (ref.Val, bool) {
	o.check(key)
	return o.Mapper.Find(key)
}

func (o *object) Get(key ref.Val) ref.Val {
	o.check(key)
	return o.Mapper.Get(key)
}

func (o *object) Contains(key ref.Val) ref.Val {
	o.check(key)
	return o.Mapper.Contains(key)
}

func (o *object) check(key ref.Val) {
	sought, isText := key.(types.String)
	if !isText {
		return
	}
	if o.spellings == nil {
		o.spellings = map[string][]string{}
		for name := range o.fields {
			for _, plain := range schema.Readings(name) {
				o.spellings[plain] = append(o.spellings[plain], name)
			}
		}
	}
	for _, name := range o.spellings[schema.Plain(string(sought))] {
		if name != string(sought) {
			o.reading.ambiguous = fmt.Errorf("%.100s %s", string(sought), schema.Misspelled)
			return
		}
	}
}
