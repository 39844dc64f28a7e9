package llm

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
	"github.com/caddyagentcommerce/caddy-agent-commerce/modifiers/meter/tally"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// A token is at least one byte, so a prompt's text bounds its tokens without the model's tokenizer.
// These are allowances for what a server adds to that text.
const (
	// tokensPerValue is for the markers around a message, and the punctuation of a tool's schema.
	tokensPerValue = 4
	// templateTokens is for a chat template's own words, and toolsTokens for what it says about tools.
	templateTokens = 256
	toolsTokens    = 768
)

// prompt measures a request's input, and refuses whatever would add work that its text does not show.
type prompt struct {
	api         *api
	allowed     []string
	imageTokens int64

	// bytes is the size of its text, and values counts its JSON values.
	bytes, values int64
	// known counts the tokens that are no text: images, and tokens that are given by number.
	known    int64
	hasTools bool
	// unbounded says that it has something which only the merchant's "allow" lets in.
	unbounded bool
}

func (p *prompt) mostTokens() int64 {
	most := templateTokens + p.bytes + p.values*tokensPerValue + p.known
	if p.hasTools {
		most += toolsTokens
	}
	return most
}

func (p *prompt) likelyTokens() int64 { return tally.EstimateTokens(p.bytes) + p.known }

const unboundedWork = "is not sold here, since what it costs cannot be known beforehand"

// allow lets in a field or a type that the merchant has allowed, and refuses any other with the message.
func (p *prompt) allow(name, place, message string) *pipeline.Problem {
	if !slices.Contains(p.allowed, name) {
		return invalid(place, "%s", message)
	}
	p.unbounded = true
	return nil
}

func (p *prompt) read(fields map[string]any) *pipeline.Problem {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if problem := p.readField(name, fields[name]); problem != nil {
			return problem
		}
	}
	return nil
}

func (p *prompt) readField(name string, value any) *pipeline.Problem {
	if value == nil { // it is left out of the backend's request
		return nil
	}
	if slices.Contains(p.api.conversation, name) {
		return p.readContent(name, value)
	}
	p.addText(value)
	choices := p.api.choices[name]
	switch {
	case !p.api.knows(name):
		return p.allow(name, name, unboundedWork)
	case choices != nil && !slices.Contains(choices, pipeline.Text(value)):
		return p.allow(name, name, "must be "+strings.Join(choices, " or ")+", since the others have rates of their own")
	case name == "tools" || name == "functions":
		p.hasTools = true
		return p.readTools(name, value)
	case name == "reasoning":
		return p.readReasoning(value)
	}
	return nil
}

// addText counts a value as a template would spell it out.
func (p *prompt) addText(value any) {
	p.values++
	switch v := value.(type) {
	case string:
		p.bytes += int64(len(v))
	case json.Number:
		p.bytes += int64(len(v))
	case []any:
		for _, item := range v {
			p.addText(item)
		}
	case map[string]any:
		for name, member := range v {
			p.bytes += int64(len(name))
			p.addText(member)
		}
	}
}

// readTools refuses tools that the backend runs itself, such as a web search. Each has a fee, and adds to the input.
func (p *prompt) readTools(place string, value any) *pipeline.Problem {
	tools, isList := value.([]any)
	if !isList {
		return invalid(place, "must be an array")
	}
	for i, item := range tools {
		at := place + "/" + strconv.Itoa(i)
		tool, _ := item.(map[string]any)
		kind, problem := typeOf(at, tool)
		if problem == nil && kind != "" && kind != "function" && kind != "custom" {
			problem = p.allow(kind, at, "a tool of the type "+quote(kind)+" "+unboundedWork)
		}
		if problem != nil {
			return problem
		}
	}
	return nil
}

// readReasoning refuses a mode in which the backend makes several attempts at one answer.
func (p *prompt) readReasoning(value any) *pipeline.Problem {
	settings, _ := value.(map[string]any)
	for name, setting := range settings {
		if schema.Plain(name) == "mode" && setting != nil && setting != "standard" {
			return p.allow("reasoning", "reasoning/mode", unboundedWork)
		}
	}
	return nil
}

// readContent reads text, tokens, a message, a part of one, or a list of those.
func (p *prompt) readContent(place string, value any) *pipeline.Problem {
	switch v := value.(type) {
	case json.Number:
		if p.api == embeddings {
			p.known++
		} else {
			p.addText(value)
		}
	case map[string]any:
		return p.readPart(place, v)
	case []any:
		p.values++
		for i, item := range v {
			if problem := p.readContent(place+"/"+strconv.Itoa(i), item); problem != nil {
				return problem
			}
		}
	default:
		p.addText(value)
	}
	return nil
}

var (
	// nested are the members of a message or a part that hold more parts.
	nested = []string{"content", "output"}
	// media are members by which some servers take a part for an image, a sound or a file, whatever its type.
	media = strings.Fields("image image_url image_pil image_embeds images audio audio_url audio_embeds input_audio " +
		"video video_url file file_id file_url file_data multimodal_data")
	// decisive maps the Plain spelling of each member that is looked at to its own.
	decisive = plainSpellings(slices.Concat(nested, media, []string{"type", "role", "encrypted_content"}))
)

func plainSpellings(names []string) map[string]string {
	spellings := map[string]string{}
	for _, name := range names {
		spellings[schema.Plain(name)] = name
	}
	return spellings
}

// typeOf returns an object's type, if it has one. It refuses an object that a lenient backend would read differently.
func typeOf(place string, object map[string]any) (string, *pipeline.Problem) {
	for name := range object {
		if own, isDecisive := decisive[schema.Plain(name)]; isDecisive && name != own {
			return "", invalid(place+"/"+own, schema.Misspelled)
		}
	}
	return pipeline.Text(object["type"]), nil
}

func (p *prompt) readPart(place string, part map[string]any) *pipeline.Problem {
	kind, problem := typeOf(place, part)
	if problem != nil {
		return problem
	}
	isImage := kind != "" && kind == p.api.image
	if problem := p.checkPart(place, kind, part); problem != nil {
		return problem
	}
	if isImage {
		p.known += p.imageTokens
	}

	p.values++
	for name, member := range part {
		switch {
		case member == nil:
		case isImage && slices.Contains([]string{"image_url", "file_id", "source"}, name):
		case slices.Contains(media, name):
			problem = p.allow(name, place+"/"+name, unboundedWork)
		case slices.Contains(nested, name):
			problem = p.readContent(place+"/"+name, member)
		case name == "role" || name == "type":
			p.addText(member)
		default:
			p.bytes += int64(len(name))
			p.addText(member)
		}
		if problem != nil {
			return problem
		}
	}
	return nil
}

func (p *prompt) checkPart(place, kind string, part map[string]any) *pipeline.Problem {
	content, _ := part["content"].([]any)
	switch {
	case kind == "" && part["role"] == nil: // the Responses API takes it for a stored item
		return invalid(place, "must have a role or a type")
	case kind == "":
		return nil
	case kind == p.api.image && p.imageTokens == 0:
		return invalid(place, "images are not sold with this model")
	case kind == "reasoning" && part["encrypted_content"] == nil && len(content) == 0:
		return p.allow(kind, place, `refers to stored reasoning; ask for "reasoning.encrypted_content" in "include", and send that`)
	case kind != p.api.image && !slices.Contains(p.api.types, kind):
		return p.allow(kind, place, "content of the type "+quote(kind)+" "+unboundedWork)
	}
	return nil
}

// quote quotes the start of a buyer's text.
func quote(text string) string {
	const longest = 100
	return strconv.Quote(text[:min(len(text), longest)])
}
