package openapiimport

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const maxNameChars = 120

// Caddyfile writes the capabilities as blocks for Caddy's import, each with one price line per element of prices.
func (r Result) Caddyfile(prices []string) []byte {
	var out bytes.Buffer
	line := func(key, value string) {
		if value != "" {
			fmt.Fprintf(&out, "\t%s %s\n", key, value)
		}
	}
	for i, c := range r.Capabilities {
		if i > 0 {
			out.WriteByte('\n')
		}
		fmt.Fprintf(&out, "capability %s {\n", c.ID)
		line("name", quote(c.Name))
		line("description", quote(c.Description))
		line("route", c.Route.String())
		line("query", strings.Join(c.Query, " "))
		line("body_type", c.BodyType)
		line("input", jsonToken(c.Input))
		line("output", jsonToken(c.Output))
		for _, price := range prices {
			line("price", price)
		}
		out.WriteString("}\n")
	}
	return out.Bytes()
}

// oneLine folds text onto one line of at most limit characters, without control characters.
func oneLine(text string, limit int) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
	line := []rune(strings.Join(words, " "))
	if len(line) > limit {
		line = append(line[:limit-1], '…')
	}
	return string(line)
}

var inert = strings.NewReplacer("{$", `\{\$`, "{", `\{`)

// quote writes text as one Caddyfile token in which Caddy expands nothing.
func quote(text string) string {
	text = oneLine(text, pipeline.MaxDescription)
	switch {
	case text == "":
		return ""
	case strings.Contains(text, `\`):
		// Between double quotes, a backslash can swallow the closing one, and cannot be escaped.
		return "`" + inert.Replace(strings.ReplaceAll(text, "`", "'")) + "`"
	}
	return `"` + inert.Replace(strings.ReplaceAll(text, `"`, `\"`)) + `"`
}

// active matches what Caddy would act on inside backticks: a backtick, an escaped
// brace, and the start of a placeholder. In compact JSON these occur only within strings.
var (
	active  = regexp.MustCompile("`|\\\\[{}]|\\{[$%?A-Za-z]")
	escapes = strings.NewReplacer("`", `\u0060`, "{", `\u007b`, "}", `\u007d`)
)

func jsonToken(compact []byte) string {
	if len(compact) == 0 {
		return ""
	}
	return "`" + active.ReplaceAllStringFunc(string(compact), escapes.Replace) + "`"
}
