package mcp

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const resultComplete = "complete"

// toolResult is the SDK's CallToolResult, which keeps resultType private and encodes each block twice.
type toolResult struct {
	Type       string    `json:"resultType,omitzero"`
	Content    []content `json:"content"`
	Structured raw       `json:"structuredContent,omitzero"`
	IsError    bool      `json:"isError,omitzero"`
	Meta       object    `json:"_meta,omitempty"`
}

// content is a block of a result, or the resource inside one.
type content struct {
	Type     string   `json:"type,omitzero"`
	Text     string   `json:"text,omitzero"`
	Data     []byte   `json:"data,omitzero"`
	Blob     []byte   `json:"blob,omitzero"`
	MIMEType string   `json:"mimeType,omitzero"`
	URI      string   `json:"uri,omitzero"`
	Name     string   `json:"name,omitzero"`
	Resource *content `json:"resource,omitzero"`
}

func text(s string) content { return content{Type: "text", Text: s} }

// present turns a backend's answer into a tool result. uri names a binary one.
func present(answer *pipeline.Result, uri string) *toolResult {
	result := &toolResult{IsError: answer.Declined, Meta: object{}}
	if answer.Status != http.StatusOK {
		result.Meta[pipeline.MetaStatus] = raw(strconv.Itoa(answer.Status))
	}
	kind, body := mediaType(answer.Header), answer.Body
	family, _, _ := strings.Cut(kind, "/")
	unmarked := bytes.TrimPrefix(body, []byte(byteOrderMark))
	switch {
	case len(unmarked) == 0:
		result.Content = []content{text(fmt.Sprintf("%d %s", answer.Status, http.StatusText(answer.Status)))}
	case family == "audio", family == "image" && kind != "image/svg+xml": // models take SVG as text, not as an image
		result.Content = []content{{Type: family, Data: body, MIMEType: kind}}
	case isText(kind) && utf8.Valid(body):
		result.Content = []content{text(string(unmarked))}
		if !answer.Declined {
			result.Structured = structure(kind, unmarked)
		}
	default:
		kind = cmp.Or(answer.Header.Get("Content-Type"), "application/octet-stream")
		result.Content = []content{{Type: "resource", Resource: &content{URI: uri, MIMEType: kind, Blob: body}}}
	}
	if location := answer.Header.Get("Location"); location != "" {
		result.Content = append(result.Content, content{Type: "resource_link", URI: resolve(uri, location), Name: "Location"})
	}
	return result
}

func isText(kind string) bool {
	return kind == "" || strings.HasPrefix(kind, "text/") || slices.ContainsFunc(
		[]string{"json", "jsonl", "jsonlines", "json-seq", "xml", "yaml", "toml", "javascript", "sql", "urlencoded"},
		func(suffix string) bool { return strings.HasSuffix(kind, suffix) })
}

// structure returns a JSON body as an object, which is all that older clients accept.
func structure(kind string, body []byte) raw {
	switch value := jsontext.Value(body); {
	case !pipeline.IsJSON(kind) || !value.IsValid(lenient):
		return nil
	case value.Kind() == '{':
		return body
	}
	return slices.Concat([]byte(`{"result":`), body, []byte("}"))
}

func resolve(base, reference string) string {
	from, err := url.Parse(base)
	if err == nil {
		from, err = from.Parse(reference)
	}
	if err != nil {
		return reference
	}
	return from.String()
}
