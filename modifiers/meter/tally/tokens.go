package tally

import "github.com/go-json-experiment/json/jsontext"

// bytesPerToken is the usual figure for English, by which tokens are estimated.
const bytesPerToken = 4

// Text measures generated text.
type Text struct {
	// Pieces counts the events that brought it. Most servers send one for each token.
	Pieces int64
	Bytes  int64
}

func (t *Text) add(size int) {
	t.Pieces++
	t.Bytes += int64(size)
}

// Tokens estimates the text's tokens: one for each piece, unless the pieces are too long for that.
func (t Text) Tokens() int64 {
	const longestMean = bytesPerToken * 3 / 2
	if t.Bytes <= t.Pieces*longestMean {
		return t.Pieces
	}
	return EstimateTokens(t.Bytes)
}

// EstimateTokens estimates the tokens in so many bytes of text.
func EstimateTokens(size int64) int64 { return (size + bytesPerToken - 1) / bytesPerToken }

// Kind is what a count counts.
type Kind int

// The gateway can estimate every kind of count but Other.
const (
	Other Kind = iota
	// Input is the tokens of a model's prompt.
	Input
	// Output is the tokens that a model has generated.
	Output
	// Total is both.
	Total
)

// kinds has the names that OpenAI, Anthropic, Ollama and Gemini give their counts.
var kinds = map[string]Kind{
	"prompt_tokens": Input, "input_tokens": Input, "prompt_eval_count": Input, "promptTokenCount": Input,
	"completion_tokens": Output, "output_tokens": Output, "eval_count": Output, "candidatesTokenCount": Output,
	"total_tokens": Total, "totalTokenCount": Total,
}

// KindOf tells a count's kind by its name.
func KindOf(pointer jsontext.Pointer) Kind { return kinds[pointer.LastToken()] }
