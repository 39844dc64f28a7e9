package model

import "fmt"

func (c *call) messages() {
	switch {
	case c.r.Header.Get("Anthropic-Version") == "":
		c.refuse("anthropic-version: header is required")
		return
	case c.MaxTokens == 0:
		c.refuse("max_tokens: Field required")
		return
	case c.StreamOptions != nil:
		c.refuse("stream_options: Extra inputs are not permitted")
		return
	}
	usage := func(output int) string {
		return fmt.Sprintf(`{"input_tokens":%d,"cache_read_input_tokens":%d,"cache_creation_input_tokens":%d,"output_tokens":%d}`,
			c.Reply.Input-c.Cached-c.Written, c.Cached, c.Written, output)
	}
	const message = `{"id":"msg_1","type":"message","role":"assistant","model":%q,"content":[%s],"stop_reason":%s,"usage":%s}`
	if !c.Stream {
		c.answer(message, c.Model, fmt.Sprintf(`{"type":"text","text":%q}`, Text(c.Words)), `"end_turn"`, usage(c.Words))
		return
	}

	c.event("message_start", `"message":`+message, c.Model, "", "null", usage(1))
	c.event("content_block_start", `"index":0,"content_block":{"type":"text","text":""}`)
	c.event("ping", "")
	finished := c.speak(
		func(word string) {
			c.event("content_block_delta", `"index":0,"delta":{"type":"text_delta","text":%q}`, word)
		},
		func() { c.event("error", `"error":{"type":"overloaded_error","message":"The model failed."}`) },
	)
	if !finished {
		return
	}
	c.event("content_block_stop", `"index":0`)
	c.event("message_delta", `"delta":{"stop_reason":"end_turn"},"usage":%s`, usage(c.Words))
	c.event("message_stop", "")
}
