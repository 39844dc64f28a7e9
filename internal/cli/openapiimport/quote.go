package openapiimport

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

var (
	// textKeys always hold text in OpenAPI.
	textKeys = []string{"openapi", "swagger", "version", "title", "summary", "description", "operationId", "name", "tags"}
	// dataKeys hold the API's own values, whose members may have any name. They are text in a server variable and in a string's schema.
	dataKeys = []string{"default", "enum", "const", "example", "examples"}
)

// quoteNumbers quotes text that YAML takes for a number, as in "version: 1.0",
// for which the parser would refuse the whole document. Every line keeps its place.
func quoteNumbers(text []byte) []byte {
	var root yaml.Node
	if yaml.Unmarshal(text, &root) != nil {
		return text // the parser says why
	}
	numbers := numbersForText(&root, false, false)
	if numbers == nil {
		return text
	}
	lines := strings.SplitAfter(string(text), "\n")
	for _, n := range slices.Backward(numbers) {
		line := []rune(lines[min(n.Line, len(lines))-1])
		at := min(n.Column-1, len(line))
		if rest, found := strings.CutPrefix(string(line[at:]), n.Value); found && n.Line <= len(lines) {
			lines[n.Line-1] = string(line[:at]) + `"` + n.Value + `"` + rest
		}
	}
	return []byte(strings.Join(lines, ""))
}

// numbersForText lists, in order, the numbers under n that stand where text belongs.
func numbersForText(n *yaml.Node, isText, inServers bool) (numbers []*yaml.Node) {
	if n.Kind == yaml.ScalarNode && isText && (n.ShortTag() == "!!int" || n.ShortTag() == "!!float") {
		return []*yaml.Node{n}
	}
	dataIsText := inServers || hasStringType(n)
	for i, child := range n.Content {
		if n.Kind != yaml.MappingNode {
			numbers = append(numbers, numbersForText(child, isText, inServers)...)
		} else if i%2 == 1 {
			key := n.Content[i-1].Value
			data := slices.Contains(dataKeys, key)
			if (dataIsText || !data) && !strings.HasPrefix(key, "x-") {
				numbers = append(numbers, numbersForText(child, data || slices.Contains(textKeys, key), inServers || key == "servers" && child.Kind == yaml.SequenceNode)...)
			}
		}
	}
	return numbers
}

func hasStringType(n *yaml.Node) bool {
	for i := 1; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if n.Content[i-1].Value == "type" {
			return n.Content[i].Value == "string"
		}
	}
	return false
}
