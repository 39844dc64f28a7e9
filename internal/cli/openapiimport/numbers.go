package openapiimport

import (
	"bytes"
	"math/big"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/jsonvalue"
)

// numbers undoes the rounding of the parser, which reads every number as a
// float. It maps a float to the number that was written for it, or to nil if the
// document has two that the float cannot tell apart.
type numbers map[float64]*big.Rat

var numberSyntax = regexp.MustCompile(`^[-+]?(0[xo][0-9a-fA-F_]+|[0-9.][0-9_.]*([eE][-+]?[0-9]{1,3})?)$`)

// collect notes every word of a JSON or YAML text that reads as a number.
func (n numbers) collect(text []byte) {
	for word := range bytes.FieldsFuncSeq(text, func(r rune) bool { return r <= ' ' || strings.ContainsRune(":,[]{}", r) }) {
		if len(word) > maxNumberChars || !numberSyntax.Match(word) {
			continue
		}
		written, ok := new(big.Rat).SetString(strings.ReplaceAll(string(word), "_", ""))
		if !ok {
			continue
		}
		float, _ := written.Float64()
		if other, seen := n[float]; seen && (other == nil || other.Cmp(written) != 0) {
			written = nil
		}
		n[float] = written
	}
}

// maxNumberChars is more than the digits of the largest float.
const maxNumberChars = 1000

// restore returns a value with its numbers as they were written, unless one of them is in doubt or too long for a schema.
func (n numbers) restore(value any) (restored any, ok bool) {
	switch v := value.(type) {
	case float64:
		return n.written(v)
	case []any:
		list := make([]any, len(v))
		for i := range v {
			if list[i], ok = n.restore(v[i]); !ok {
				return nil, false
			}
		}
		return list, true
	case map[string]any:
		object := make(map[string]any, len(v))
		for name := range v {
			if object[name], ok = n.restore(v[name]); !ok {
				return nil, false
			}
		}
		return object, true
	}
	return value, true
}

func (n numbers) written(float float64) (any, bool) {
	exact, seen := n[float]
	text, err := json.Marshal(float)
	if err != nil || seen && exact == nil {
		return nil, false
	}
	if short, _ := new(big.Rat).SetString(string(text)); seen && short.Cmp(exact) != 0 {
		text = []byte(decimal(exact))
	}
	if len(text) > jsonvalue.MaxNumberLength {
		return nil, false
	}
	return jsontext.Value(text), true
}

// decimal writes a number in full, or with an exponent if that is too long for a schema, as the ends of a float's range are.
func decimal(number *big.Rat) string {
	decimals, _ := number.FloatPrec()
	full := number.FloatString(decimals)
	if len(full) <= jsonvalue.MaxNumberLength {
		return full
	}
	digits := strings.Trim(strings.Replace(full, ".", "", 1), "-0")
	return new(big.Float).SetPrec(4*maxNumberChars).SetRat(number).Text('e', len(digits)-1)
}
