package schema

import (
	"strings"
	"testing"
)

func TestOutputIsReadAsAjvReadsIt(t *testing.T) {
	for _, c := range []struct {
		property, value string
		fits            bool
	}{
		{`{"type":"string"}`, `null`, false},
		{`{"type":"string","nullable":true}`, `null`, true},
		{`{"type":"string","format":"date"}`, `"secret"`, false},
		{`{"type":"string","format":"unheard-of"}`, `"secret"`, true},
		{`{"type":"integer"}`, `1.0`, true},
		{`{"prefixItems":[{"type":"string"}]}`, `[1]`, true},
		{`{"items":[{"type":"string"}]}`, `[1]`, false},
		{`{"additionalProperties":false}`, `{"secret":1}`, false},
		{`{"additionalProperties":{"type":"string"}}`, `{"secret":1}`, false},
		{`{"properties":{"name":true}}`, `{"Name":1}`, true},
	} {
		output, err := CompileOutput([]byte(`{"type":"object","properties":{"a":` + c.property + `}}`))
		if err != nil {
			t.Fatal(err)
		}
		err = output.Check([]byte(`{"a":` + c.value + `}`))
		if (err == nil) != c.fits || err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("%s against %s gave %v", c.value, c.property, err)
		}
	}
}
