package pipeline

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
)

// What ParseJSON accepts, the standard library must read the same way, and so must its rewritten form.
func FuzzParseJSON(f *testing.F) {
	for _, seed := range []string{`{"a":[1,2.50e3,"\u00e9",null,true],"b":{}}`, `{"a":1,"a":2}`, `1e401`, `[[[`, `"\ud800"`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		value, err := ParseJSON(text)
		if err != nil {
			return
		}
		for _, form := range [][]byte{text, AppendJSON(nil, value)} {
			var want any
			decoder := json.NewDecoder(bytes.NewReader(form))
			decoder.UseNumber()
			if err := decoder.Decode(&want); err != nil || !reflect.DeepEqual(value, want) {
				t.Errorf("%q is %#v, but %q is %#v, %v", text, value, form, want, err)
			}
		}
	})
}
