package model

import "fmt"

func (c *call) chat() {
	switch {
	case c.StreamOptions != nil && !c.Stream:
		c.refuse("The 'stream_options' parameter is only allowed when 'stream' is enabled.")
		return
	case c.MaxTokens != 0 && c.MaxCompletionTokens != 0:
		c.refuse("Setting 'max_tokens' and 'max_completion_tokens' at the same time is not supported.")
		return
	}
	head := fmt.Sprintf(`"id":"chatcmpl-1","created":1,"model":%q`, c.Model)
	usage := fmt.Sprintf(`{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d,`+
		`"prompt_tokens_details":{"cached_tokens":%d,"cache_write_tokens":%d}}`,
		c.Reply.Input, c.Words, c.Reply.Input+c.Words, c.Cached, c.Written)
	if !c.Stream {
		c.answer(`{%s,"object":"chat.completion","usage":%s,`+
			`"choices":[{"index":0,"message":{"role":"assistant","content":%q},"finish_reason":"stop"}]}`,
			head, usage, Text(c.Words))
		return
	}

	head += `,"object":"chat.completion.chunk"`
	const chunk = `{%s,"choices":[{"index":0,"delta":{%s},"finish_reason":%s}]}`
	c.event("", chunk, head, `"role":"assistant","content":""`, "null")
	finished := c.speak(
		func(word string) { c.event("", chunk, head, fmt.Sprintf(`"content":%q`, word), "null") },
		func() { c.event("", `{"error":{"type":"server_error","message":"The model failed."}}`) },
	)
	if !finished {
		return
	}
	c.event("", chunk, head, "", `"stop"`)
	if c.StreamOptions != nil && c.StreamOptions.IncludeUsage {
		c.event("", `{%s,"choices":[],"usage":%s}`, head, usage)
	}
	c.event("", "[DONE]")
}

func (c *call) responses() {
	if c.StreamOptions != nil && c.StreamOptions.IncludeUsage {
		c.refuse("Unknown parameter: 'stream_options.include_usage'.")
		return
	}
	response := func(status, output, usage string) string {
		return fmt.Sprintf(`{"id":"resp_1","object":"response","created_at":1,"model":%q,"status":%q,"output":[%s],"usage":%s}`,
			c.Model, status, output, usage)
	}
	const (
		item = `{"id":"msg_1","type":"message","role":"assistant","content":[%s]}`
		part = `{"type":"output_text","annotations":[],"text":%q}`
		at   = `"item_id":"msg_1","output_index":0,"content_index":0`
	)
	whole := fmt.Sprintf(item, fmt.Sprintf(part, Text(c.Words)))
	completed := response("completed", whole, fmt.Sprintf(`{"input_tokens":%d,"output_tokens":%d,"total_tokens":%d,`+
		`"input_tokens_details":{"cached_tokens":%d,"cache_write_tokens":%d}}`,
		c.Reply.Input, c.Words, c.Reply.Input+c.Words, c.Cached, c.Written))
	if !c.Stream {
		c.answer("%s", completed)
		return
	}

	c.event("response.created", `"response":%s`, response("in_progress", "", "null"))
	c.event("response.output_item.added", `"output_index":0,"item":`+item, "")
	c.event("response.content_part.added", at+`,"part":`+part, "")
	finished := c.speak(
		func(word string) { c.event("response.output_text.delta", at+`,"delta":%q`, word) },
		func() { c.event("error", `"code":"server_error","message":"The model failed."`) },
	)
	if !finished {
		return
	}
	c.event("response.output_text.done", at+`,"text":%q`, Text(c.Words))
	c.event("response.output_item.done", `"output_index":0,"item":%s`, whole)
	c.event("response.completed", `"response":%s`, completed)
}

func (c *call) embeddings() {
	vector := "[1,2]"
	if c.EncodingFormat == "base64" {
		vector = `"AACAPwAAAEA="`
	}
	c.answer(`{"object":"list","model":%q,"data":[{"object":"embedding","index":0,"embedding":%s}],`+
		`"usage":{"prompt_tokens":%[3]d,"total_tokens":%[3]d}}`, c.Model, vector, c.Reply.Input)
}
