package a2a

import (
	"bytes"
	"cmp"
	stdjson "encoding/json"
	"errors"
	"maps"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

type (
	raw    = stdjson.RawMessage
	object = map[string]raw
)

var byteOrderMark = []byte("\uFEFF")

// envelope is a request's own JSON, in any version and binding. Inputs and proofs are taken from
// here, because the SDK rounds numbers and lets a repeated key through.
type envelope struct {
	Method string `json:"method"`
	Params struct {
		Message *rawMessage `json:"message"`
	} `json:"params"`
	Message *rawMessage `json:"message"`
}

type rawMessage struct {
	Parts []rawPart `json:"parts"`
	// Content stands for Parts in 0.3's HTTP+JSON.
	Content []struct {
		Data rawPart `json:"data"`
		Text raw     `json:"text"`
	} `json:"content"`
	Metadata object `json:"metadata"`
}

type rawPart struct {
	Data jsontext.Value `json:"data"`
	Text raw            `json:"text"`
}

func (e *envelope) read(body []byte) error {
	if len(body) == 0 {
		return nil
	}
	switch err := json.Unmarshal(body, e); {
	case errors.Is(err, jsontext.ErrDuplicateName):
		return sdk.NewError(sdk.ErrInvalidParams, "The request repeats a JSON key.")
	case err != nil:
		return sdk.NewError(sdk.ErrInvalidParams, "The request is not an A2A request in UTF-8 JSON.")
	}
	return nil
}

// order is what a message asks for.
type order struct {
	// resource is the skill's id, and empty if the message selects none.
	resource string
	input    raw
	// inText says that the selection was written in a text part.
	inText bool
	// meta is the message's metadata, with the members of its other data parts, where AP2 puts mandates.
	meta object
}

func (e *envelope) order() (o order, err error) {
	message := cmp.Or(e.Params.Message, e.Message, new(rawMessage))
	parts := message.Parts
	for _, part := range message.Content {
		parts = append(parts, rawPart{Data: part.Data.Data, Text: part.Text})
	}
	o.meta = object{}
	for _, part := range parts {
		var data object
		if json.Unmarshal(part.Data, &data) != nil {
			continue // text, a file, or data that is no object
		}
		if data["resource"] == nil {
			maps.Copy(o.meta, data)
			continue
		}
		if o.resource != "" {
			return o, sdk.NewError(sdk.ErrInvalidParams, "The message selects two skills. Send a message for each.")
		}
		if o.resource, o.input = textOf(data["resource"]), data["input"]; o.resource == "" {
			return o, sdk.NewError(sdk.ErrInvalidParams, usage)
		}
	}
	maps.Copy(o.meta, message.Metadata)
	if o.resource == "" {
		o.readText(parts)
	}
	return o, nil
}

// readText finds a selection in a message's text, which is all that many agents can send. Words or a code
// fence may surround it. A text with several objects selects nothing, since a guess could cost money.
func (o *order) readText(parts []rawPart) {
	var text []byte
	for _, part := range parts {
		text = append(text, textOf(part.Text)...)
	}
	start := bytes.IndexByte(text, '{')
	end := bytes.LastIndexByte(text, '}')
	var data object
	if start < 0 || end < start || json.Unmarshal(text[start:end+1], &data) != nil {
		return
	}
	o.resource = textOf(data["resource"])
	o.input = data["input"]
	o.inText = true
}

// textOf returns a JSON string's text, or "" for any other value.
func textOf(value raw) (text string) {
	if len(value) > 0 {
		_ = json.Unmarshal(value, &text)
	}
	return text
}

// encode is for our own values, which always encode.
func encode(value any) raw {
	text, _ := json.Marshal(value, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	return text
}
