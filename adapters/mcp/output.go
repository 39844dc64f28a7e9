package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// A client throws away a result that breaks the protocol or the tool's output
// schema, and its user tries again. Such a result is a failure, and is not charged.

// outputSchema is a tool's output schema as it was listed.
type outputSchema struct {
	// compiled returns nil for a schema that cannot be read. Few listed tools are ever called.
	compiled func() *schema.Output
}

func newOutputSchema(source raw) *outputSchema {
	return &outputSchema{compiled: sync.OnceValue(func() *schema.Output {
		compiled, _ := schema.CompileOutput(source) // the client may read it, so the result is given the benefit of the doubt
		return compiled
	})}
}

// check judges a result's structured content. A nil schema allows everything.
func (o *outputSchema) check(structured raw) error {
	if o == nil {
		return nil
	}
	if structured == nil {
		return errors.New("the tool has an output schema, and the result has no JSON to match it")
	}
	compiled := o.compiled()
	if compiled == nil {
		return nil
	}
	if err := compiled.Check(structured); err != nil {
		return fmt.Errorf("it does not fit the tool's output schema: %w", err)
	}
	return nil
}

// checkResult is the Request.CheckResult of one of the site's own tools.
func (t *tool) checkResult(answer *pipeline.Result) error {
	if t.output == nil {
		return nil
	}
	return t.output.check(present(answer, "").Structured)
}

// checkGated is the Request.CheckResult of a gated tool.
func (c *call) checkGated(answer *pipeline.Result) error {
	_, result, err := parseResponse(answer.Body)
	if err != nil {
		return err
	}
	if err := checkContent(result["content"]); err != nil {
		return err
	}
	structured := result["structuredContent"]
	if structured != nil && !stateless(c.req.Caller.HTTP.Header) && jsontext.Value(structured).Kind() != '{' {
		return errors.New("its structuredContent is not an object")
	}
	return c.Gate.outputs.of(c.message.tool, c.pipeline.Now()).check(structured)
}

// blockStrings has the strings that each type of content block must have.
var blockStrings = map[string][]string{
	"text":          {"text"},
	"image":         {"data", "mimeType"},
	"audio":         {"data", "mimeType"},
	"resource_link": {"uri", "name"},
	"resource":      {},
}

func checkContent(content raw) error {
	if content == nil { // clients take that for no blocks
		return nil
	}
	var blocks []raw
	if err := json.Unmarshal(content, &blocks, lenient); err != nil {
		return errors.New("its content is not a list")
	}
	for i, text := range blocks {
		block, _ := parseObject(text) // anything else has no type
		required, known := blockStrings[block.text("type")]
		if !known {
			return fmt.Errorf("its content block %d has no type that MCP defines", i)
		}
		for _, name := range required {
			if jsontext.Value(block[name]).Kind() != '"' {
				return fmt.Errorf("its content block %d lacks the string %q", i, name)
			}
		}
	}
	return nil
}

const (
	maxListedOutputs = 2048
	maxOutputBytes   = 32 << 10
	// unsteadyFor is how long a tool's output schema is not relied on after it has changed.
	// It may differ between callers, or between the server's replicas.
	unsteadyFor = 10 * time.Minute
)

// listedOutputs remembers the output schemas that a gated server has listed through this node.
type listedOutputs struct {
	mu     sync.Mutex
	byTool map[string]listedOutput
}

type listedOutput struct {
	source    raw
	schema    *outputSchema
	changedAt time.Time
}

// learn notes a tool's output schema, which is nil if it has none.
func (l *listedOutputs) learn(tool string, source raw, now time.Time) {
	if len(source) > maxOutputBytes || jsontext.Value(source).Kind() != '{' {
		source = nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	known, seen := l.byTool[tool]
	if seen && bytes.Equal(known.source, source) || !seen && len(l.byTool) >= maxListedOutputs {
		return
	}
	listed := listedOutput{source: bytes.Clone(source)}
	if source != nil {
		listed.schema = newOutputSchema(listed.source)
	}
	if seen {
		listed.changedAt = now
	}
	if l.byTool == nil {
		l.byTool = map[string]listedOutput{}
	}
	l.byTool[tool] = listed
}

// of returns a tool's output schema, or nil if none is known for sure.
func (l *listedOutputs) of(tool string, now time.Time) *outputSchema {
	l.mu.Lock()
	defer l.mu.Unlock()
	listed := l.byTool[tool]
	if now.Sub(listed.changedAt) < unsteadyFor {
		return nil
	}
	return listed.schema
}
