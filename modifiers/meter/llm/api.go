package llm

import (
	"slices"
	"strings"
)

// api is what the gateway knows of one way to call a model.
type api struct {
	name string
	// path is how its routes end.
	path string
	// limits are the fields that bound an answer's tokens. An API that generates nothing has none.
	limits []string
	// conversation names the fields that hold messages, or their parts.
	conversation []string
	// fields are the others that a request may have. Each adds no more to the work than its own text.
	fields []string
	// choices are fields that a request may have with these values alone, since the others cost more.
	choices map[string][]string
	// types are those that a message or a part may have, beside the image's.
	types []string
	image string
}

// sampling are settings that only steer the choice of each token. Most are known to self-hosted servers alone.
const sampling = "temperature top_p top_k min_p seed frequency_penalty presence_penalty repetition_penalty repeat_penalty "

// openAIFields are common to chat completions and responses.
const openAIFields = "model stream stream_options tools tool_choice parallel_tool_calls top_logprobs store metadata user " +
	"safety_identifier prompt_cache_key prompt_cache_options prompt_cache_retention "

var standardTiers = []string{"auto", "default", "flex", "standard_only"}

var (
	chat = &api{
		name: "chat", path: "/chat/completions",
		limits:       []string{"max_tokens", "max_completion_tokens"},
		conversation: []string{"messages"},
		fields: strings.Fields(sampling + openAIFields +
			"n stop logit_bias logprobs response_format reasoning_effort verbosity functions function_call"),
		choices: map[string][]string{"service_tier": standardTiers, "modalities": {`["text"]`}},
		types:   []string{"text", "refusal"},
		image:   "image_url",
	}
	responses = &api{
		name: "responses", path: "/responses",
		limits:       []string{"max_output_tokens"},
		conversation: []string{"input", "instructions"},
		fields:       strings.Fields(sampling + openAIFields + "text reasoning include truncation max_tool_calls"),
		choices:      map[string][]string{"service_tier": standardTiers, "background": {"false"}},
		types: strings.Fields("message input_text output_text refusal reasoning reasoning_text " +
			"function_call function_call_output custom_tool_call custom_tool_call_output"),
		image: "input_image",
	}
	embeddings = &api{
		name: "embeddings", path: "/embeddings",
		conversation: []string{"input"},
		fields:       strings.Fields("model dimensions encoding_format user"),
	}
	messages = &api{
		name: "messages", path: "/messages",
		limits:       []string{"max_tokens"},
		conversation: []string{"messages", "system"},
		fields: strings.Fields("model stream temperature top_p top_k stop_sequences tools tool_choice thinking " +
			"output_config cache_control metadata"),
		choices: map[string][]string{"service_tier": standardTiers, "speed": {"standard"}},
		types:   strings.Fields("text thinking redacted_thinking tool_use tool_result search_result"),
		image:   "image",
	}

	apis = []*api{chat, responses, embeddings, messages}
)

// findAPI returns the first API that matches, or nil.
func findAPI(matches func(*api) bool) *api {
	if i := slices.IndexFunc(apis, matches); i >= 0 {
		return apis[i]
	}
	return nil
}

func (a *api) generates() bool { return a.limits != nil }

// knows reports whether a request may have the field, with some value.
func (a *api) knows(field string) bool {
	return slices.Contains(a.fields, field) || slices.Contains(a.conversation, field) ||
		slices.Contains(a.limits, field) || a.choices[field] != nil
}
