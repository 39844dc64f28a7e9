package llm

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
)

// object is a JSON object whose members keep their order and their text. A model writes
// structured output in the order of its schema's members, so a request is never sorted.
type object []member

type member struct {
	name  string
	value jsontext.Value
}

// readObject splits valid JSON into its members. Anything but an object has none.
func readObject(text []byte) object {
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true)) // the adapter has refused those
	if start, err := decoder.ReadToken(); err != nil || start.Kind() != '{' {
		return nil
	}
	var members object
	for decoder.PeekKind() == '"' {
		token, err := decoder.ReadToken()
		if err != nil {
			return nil
		}
		name := token.String()
		value, err := decoder.ReadValue()
		if err != nil {
			return nil
		}
		end := int(decoder.InputOffset())
		members = append(members, member{name, text[end-len(value) : end]})
	}
	return members
}

func (o object) get(name string) jsontext.Value {
	if i := slices.IndexFunc(o, func(m member) bool { return m.name == name }); i >= 0 {
		return o[i].value
	}
	return nil
}

// without removes a member, under every spelling that a lenient backend would take for its name.
func (o object) without(name string) object {
	plain := schema.Plain(name)
	return slices.DeleteFunc(o, func(m member) bool { return schema.Plain(m.name) == plain })
}

func (o object) with(name string, value jsontext.Value) object {
	return append(o.without(name), member{name, value})
}

func (o object) encode() []byte {
	size := len("{}")
	for _, m := range o {
		size += len(`"":,`) + len(m.name) + len(m.value)
	}
	text := append(make([]byte, 0, size), '{')
	for i, m := range o {
		if i > 0 {
			text = append(text, ',')
		}
		text, _ = jsontext.AppendQuote(text, m.name) // it was read as valid UTF-8
		text = append(append(text, ':'), m.value...)
	}
	return append(text, '}')
}

// lacksUsage reports whether it is a request for a streamed completion that does not ask for its usage.
func (o object) lacksUsage() bool {
	return o.streams() && readObject(o.get("stream_options")).get("include_usage").Kind() != 't'
}

// streams reports whether some backend would take it for a request for a stream.
func (o object) streams() bool {
	return slices.ContainsFunc(o, func(m member) bool {
		return schema.Plain(m.name) == "stream" && m.value.Kind() != 'f' && m.value.Kind() != 'n'
	})
}

// withUsage asks for a streamed completion's usage.
func (o object) withUsage() object {
	options := readObject(o.get("stream_options")).with("include_usage", jsontext.Value("true"))
	return o.with("stream_options", options.encode())
}

// AskForUsage returns the body of a request for a streamed completion, changed so that the stream reports its
// usage, and whether the buyer had not asked for that. For any other request it returns nil.
func AskForUsage(body []byte) (changed []byte, unasked bool) {
	request := readObject(body)
	isPrompt := func(m member) bool { return schema.Plain(m.name) == "messages" || schema.Plain(m.name) == "prompt" }
	isResponse := request.get("input") != nil && request.get("messages") == nil // that API has a prompt too, and needs no asking
	if !request.streams() || !slices.ContainsFunc(request, isPrompt) || isResponse {
		return nil, false
	}
	unasked = request.lacksUsage()
	return request.withUsage().encode(), unasked
}
