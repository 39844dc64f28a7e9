package quantity

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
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
	// No other field is checked for its spelling and its place.
	for _, e := range ast.MatchDescendants(ast.NavigateAST(checked.NativeRep()), ast.AllMatcher()) {
		if name, reads := fieldRead(e); reads && input.Field(name) == nil {
			return nil, fmt.Errorf("the expression reads input.%s, which the input schema does not declare", name)
		}
	}
	program, err := env.Program(checked, cel.CostLimit(maxCost), cel.InterruptCheckFrequency(1))
	return &counter{program}, err
}

// fieldRead returns the name in input.name, input["name"] or "name" in input.
func fieldRead(e ast.Expr) (string, bool) {
	if e.Kind() == ast.SelectKind {
		return e.AsSelect().FieldName(), e.AsSelect().Operand().AsIdent() == variable
	}
	var object, key ast.Expr
	switch call := e.AsCall(); call.FunctionName() {
	case operators.Index:
		object, key = call.Args()[0], call.Args()[1]
	case operators.In:
		key, object = call.Args()[0], call.Args()[1]
	default:
		return "", false
	}
	name, isText := key.AsLiteral().(types.String)
	return string(name), isText && object.AsIdent() == variable
}

func (c *counter) count(ctx context.Context, fields map[string]any) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, maxTime)
	defer cancel()
	var input reading
	value, _, err := c.program.ContextEval(ctx, map[string]any{variable: input.members(fields)})
	if input.ambiguous != nil {
		return 0, input.ambiguous
	}
	if err != nil {
		return 0, fmt.Errorf("it cannot be priced: %.200w", err)
	}
	count, whole := value.(types.Int)
	if !whole {
		return 0, errors.New("it does not come to a whole number of units")
	}
	return int64(count), nil
}
