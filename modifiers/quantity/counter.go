package quantity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/ext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
)

// Anyone can have an input priced without paying, so the work is bounded: by
// CEL's own count of steps, and by time for the steps that it underrates.
const (
	maxCost = 50_000
	maxTime = time.Second
)

const variable = "input"

var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(cel.Variable(variable, cel.MapType(cel.StringType, cel.DynType)), ext.Strings(), ext.Math(), cel.CrossTypeNumericComparisons(true))
})

// counter is a compiled expression.
type counter struct{ program cel.Program }

func compile(expression string, input *schema.Schema) (*counter, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(expression)
	if issues.Err() != nil {
		return nil, issues.Err()
	}
	if result := checked.OutputType(); !slices.Contains([]types.Kind{types.IntKind, types.DynKind}, result.Kind()) {
		return nil, fmt.Errorf("the expression gives a %s: make it a whole number, with int(…) if need be", result)
	}
	// The schema checks no other field, nor its spellings in another letter case.
	for _, e := range ast.MatchDescendants(ast.NavigateAST(checked.NativeRep()), ast.KindMatcher(ast.SelectKind)) {
		if field := e.AsSelect(); field.Operand().AsIdent() == variable && input.Field(field.FieldName()) == nil {
			return nil, fmt.Errorf("the expression reads input.%s, which the input schema does not declare", field.FieldName())
		}
	}
	program, err := env.Program(checked, cel.CostLimit(maxCost), cel.InterruptCheckFrequency(1))
	return &counter{program}, err
}

func (c *counter) count(ctx context.Context, fields map[string]any) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, maxTime)
	defer cancel()
	value, _, err := c.program.ContextEval(ctx, map[string]any{variable: native(fields)})
	if err != nil {
		return 0, fmt.Errorf("it cannot be priced: %.200w", err)
	}
	count, whole := value.(types.Int)
	if !whole {
		return 0, errors.New("it does not come to a whole number of units")
	}
	return int64(count), nil
}

// native copies parsed JSON with its numbers as CEL's. Like JSON Schema, it
// takes 2.0 and 2e0 for integers.
func native(value any) any {
	switch v := value.(type) {
	case map[string]any:
		fields := make(map[string]any, len(v))
		for name, field := range v {
			fields[name] = native(field)
		}
		return fields
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = native(item)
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
