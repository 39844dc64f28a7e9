package meter

import (
	"encoding/json"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/modifiers/meter/tally"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// imageBytes is the size of text that an inline image counts as, since its own says nothing of its tokens.
const imageBytes = 4000

// estimateInput estimates the tokens of a request to a model whose API is not known.
// It cannot for a body that the gateway has not read, such as a compressed one.
func estimateInput(fields map[string]any) (tokens int64, known bool) {
	if fields[pipeline.BodyField] != nil {
		return 0, false
	}
	return tally.EstimateTokens(textSize("", fields)), true
}

// textSize measures a value as text. name is that of the member which holds it.
func textSize(name string, value any) (size int64) {
	switch v := value.(type) {
	case string:
		if strings.HasSuffix(name, "url") && strings.HasPrefix(v, "data:image/") {
			return imageBytes
		}
		return int64(len(v))
	case json.Number:
		return int64(len(v))
	case []any:
		for _, item := range v {
			size += textSize(name, item)
		}
	case map[string]any:
		for name, member := range v {
			size += int64(len(name)) + textSize(name, member)
		}
	}
	return size
}
