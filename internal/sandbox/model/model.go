// Package model stands in for a language model's server. It speaks OpenAI's chat completions,
// responses and embeddings and Anthropic's messages, and each word is one token.
package model

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/loopback"
)

// Ending is what a stream does after its words.
type Ending string

// A stream that does not finish never reports its final usage.
const (
	Finish Ending = ""
	// Fail sends an error event.
	Fail Ending = "fail"
	// Break drops the connection.
	Break Ending = "break"
	// Hang waits until the caller leaves.
	Hang Ending = "hang"
)

// Reply is what the model does with one prompt.
type Reply struct {
	// Input counts the prompt's tokens, of which Cached were read from a cache and Written were written to it.
	Input, Cached, Written int
	// Words is the length of the answer, unless the request's limit is lower and IgnoresLimit is not set.
	Words        int
	IgnoresLimit bool
	Then         Ending
	// Pause comes before each word of a stream.
	Pause time.Duration
}

var sentence = strings.SplitAfter("This answer arrives one word at a time. ", " ")[:8]

// Text is an answer of so many words.
func Text(words int) string {
	var text strings.Builder
	for i := range words {
		text.WriteString(sentence[i%len(sentence)])
	}
	return text.String()
}

// Chatty is a script that answers any prompt with one sentence, at a pace that can be watched.
func Chatty(prompt string) Reply {
	return Reply{Input: len(strings.Fields(prompt)) + 1, Words: len(sentence), Pause: 50 * time.Millisecond}
}

// request is what the four APIs' requests have between them.
type request struct {
	Model    string `json:"model"`
	Messages []any  `json:"messages"`
	Input    any    `json:"input"`

	MaxTokens           int `json:"max_tokens"`
	MaxCompletionTokens int `json:"max_completion_tokens"`
	MaxOutputTokens     int `json:"max_output_tokens"`

	Stream        bool `json:"stream"`
	StreamOptions *struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	EncodingFormat string `json:"encoding_format"`
}

func (r *request) prompt() string {
	if len(r.Messages) == 0 {
		return fmt.Sprint(r.Input)
	}
	last, _ := r.Messages[len(r.Messages)-1].(map[string]any)
	return fmt.Sprint(last["content"])
}

// call is one request, and the means to answer it.
type call struct {
	request
	Reply
	w http.ResponseWriter
	r *http.Request
}

// Handler returns a server whose script decides the reply to each prompt: a request's input, or its last message.
func Handler(script func(prompt string) Reply) http.HandlerFunc {
	mux := http.NewServeMux()
	for path, serve := range map[string]func(*call){
		"/v1/chat/completions": (*call).chat, "/v1/responses": (*call).responses,
		"/v1/embeddings": (*call).embeddings, "/v1/messages": (*call).messages,
	} {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			c := &call{w: w, r: r}
			if err := json.NewDecoder(r.Body).Decode(&c.request); err != nil {
				c.refuse(err.Error())
				return
			}
			c.Reply = script(c.prompt())
			if limit := max(c.MaxTokens, c.MaxCompletionTokens, c.MaxOutputTokens); limit > 0 && !c.IgnoresLimit {
				c.Words = min(c.Words, limit)
			}
			serve(c)
		})
	}
	return mux.ServeHTTP
}

// answer sends a JSON body. Here and in event, %q stands in for JSON's quoting, since the texts are plain.
func (c *call) answer(format string, args ...any) {
	c.w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintf(c.w, format, args...)
}

func (c *call) refuse(message string) {
	loopback.WriteJSON(c.w, http.StatusBadRequest, map[string]map[string]string{
		"error": {"type": "invalid_request_error", "message": message},
	})
}

// event sends a server-sent event. If it has a name, its data has that as its type, before the members.
func (c *call) event(name, members string, args ...any) {
	c.w.Header().Set("Content-Type", "text/event-stream")
	members = fmt.Sprintf(members, args...)
	if name == "" {
		_, _ = fmt.Fprintf(c.w, "data: %s\n\n", members)
	} else {
		_, _ = fmt.Fprintf(c.w, "event: %s\ndata: {%s}\n\n", name, strings.TrimSuffix(`"type":"`+name+`",`+members, ","))
	}
	_ = http.NewResponseController(c.w).Flush()
}

// speak streams the words, and reports whether the stream is to finish.
func (c *call) speak(say func(word string), fail func()) bool {
	for i := range c.Words {
		if c.r.Context().Err() != nil {
			return false
		}
		time.Sleep(c.Pause)
		say(sentence[i%len(sentence)])
	}
	switch c.Then {
	case Fail:
		fail()
	case Break:
		panic(http.ErrAbortHandler)
	case Hang:
		<-c.r.Context().Done()
	case Finish:
		return true
	}
	return false
}
