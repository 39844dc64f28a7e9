package http

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/jsonvalue"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// maxParts bounds an upload's parts, as net/url bounds a form's fields.
const maxParts = 10_000

// readInput gathers the path parameters, query and body into one object. The
// backend gets the caller's own bytes, but for the spelling of booleans, so
// anything that it could read differently from us is refused.
func readInput(w http.ResponseWriter, caller *pipeline.Caller, c *pipeline.Capability) pipeline.Input {
	r := caller.HTTP
	body, problem := caller.ReadBody(w, c.MaxBody)
	if problem != nil {
		return pipeline.Input{Problem: problem}
	}
	in := input{schema: c.Schema(), takesJSON: pipeline.IsJSON(c.BodyType), body: body}
	query := respellForm(in.schema, r.URL.RawQuery)
	err := in.addBody(body, r.Header)
	if err == nil {
		err = in.addForm(query)
	}
	absent := err == nil && len(in.fields) == 0
	for name, text := range caller.Parameters {
		caller.Parameters[name] = respell(in.schema, name, text)
		if err == nil {
			err = in.addParameter(name, caller.Parameters[name])
		}
	}
	if err != nil {
		field, _ := errors.AsType[fieldError](err)
		return pipeline.Input{Problem: pipeline.InvalidInput(pipeline.FieldError{Field: field.name, Message: err.Error()})}
	}
	verbatim := &pipeline.Verbatim{Query: query, Body: in.body, Subtree: c.Route.Subtree(r.URL.EscapedPath())}
	return pipeline.Input{Fields: in.object(), Absent: absent, Verbatim: verbatim}
}

type input struct {
	schema    *schema.Schema
	takesJSON bool
	fields    map[string]any // nil until needed, since a JSON body brings its own
	body      []byte         // as the backend gets it
}

func (in *input) object() map[string]any {
	if in.fields == nil {
		in.fields = map[string]any{}
	}
	return in.fields
}

type fieldError struct{ name, message string }

func (e fieldError) Error() string { return e.message }

func (in *input) add(name string, value any) error {
	if _, taken := in.fields[name]; taken {
		return fieldError{fmt.Sprintf("%.100s", name), "is given in more than one of the path, query and body"}
	}
	in.object()[name] = value
	return nil
}

// addParameter lets a body repeat the path's value, as REST updates often do.
func (in *input) addParameter(name, text string) error {
	if given, ok := in.fields[name]; ok && pipeline.Text(given) == text {
		return nil
	}
	return in.addText(name, text)
}

func (in *input) addBody(body []byte, header http.Header) error {
	if len(body) == 0 {
		return nil
	}
	if len(header["Content-Type"]) > 1 {
		return errors.New("send one Content-Type")
	}
	label, _ := pipeline.ParseContentType(header.Get("Content-Type")) // an unreadable type is no type
	mediaType := label.MediaType
	encoded := header["Content-Encoding"] != nil || !label.UTF8() && pipeline.IsJSON(mediaType) ||
		!label.UTF8() && mediaType == pipeline.FormBody && label.Charset != "iso-8859-1" // which Java says of any form
	switch {
	case encoded:
	case pipeline.IsJSON(mediaType):
		return in.addJSON(bytes.TrimPrefix(body, []byte("\uFEFF")))
	case mediaType == pipeline.MultipartBody:
		return in.addUpload(body, label.Boundary)
	case mediaType == pipeline.FormBody && !likeJSON(body): // curl's default type, on JSON
		sent := string(body)
		form := respellForm(in.schema, sent)
		if form != sent {
			in.body = []byte(form)
		}
		return in.addForm(form)
	}

	if in.schema == nil {
		return in.add(pipeline.BodyField, describe(mediaType, "", body))
	}
	// A text field called "body" may be one of a JSON object's, whose others would go unchecked.
	if field := in.schema.Field(pipeline.BodyField); field == nil || !field.Binary && (encoded || in.takesJSON && likeJSON(body)) {
		return errors.New("the body cannot be checked: send JSON with Content-Type: application/json, or a form, in UTF-8 and uncompressed")
	}
	return in.add(pipeline.BodyField, in.content(pipeline.BodyField, body))
}

// likeJSON reports whether a backend could find an object in the body. Many read JSON whatever its label, and some in UTF-16 too.
func likeJSON(body []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(body, " \t\r\n\x00\uFEFF\xfe\xff"), []byte("{"))
}

func (in *input) addJSON(text []byte) error {
	value, err := jsonvalue.Parse(text)
	if err != nil {
		return fmt.Errorf("the body is not usable JSON: %w", err)
	}
	if object, ok := value.(map[string]any); ok {
		in.fields = object
		return nil
	}
	if in.schema != nil && in.schema.Field(pipeline.BodyField) == nil {
		return errors.New("the body must be a JSON object")
	}
	return in.add(pipeline.BodyField, value)
}

func (in *input) addForm(encoded string) error {
	if encoded == "" {
		return nil
	}
	form, err := pipeline.ParseForm(encoded)
	if err != nil {
		return fmt.Errorf("the query or form is malformed: %.200w", err)
	}
	return in.addTexts(form)
}

func (in *input) addTexts(form url.Values) error {
	for name, texts := range form {
		if err := in.addText(name, texts...); err != nil {
			return err
		}
	}
	return nil
}

// addText refuses bytes that are not UTF-8, which the digest could not tell apart.
func (in *input) addText(name string, texts ...string) error {
	if !utf8.ValidString(name) || slices.ContainsFunc(texts, func(text string) bool { return !utf8.ValidString(text) }) {
		return fieldError{fmt.Sprintf("%.100s", name), "is not UTF-8 text"}
	}
	return in.add(name, in.convert(name, texts))
}

// addUpload reads the parts rather than the bytes, since a retry has another boundary.
func (in *input) addUpload(body []byte, boundary string) error {
	if !bytes.HasPrefix(bytes.TrimSpace(body), []byte("--"+boundary)) { // a backend could read what comes before it as JSON
		return errors.New("the upload is malformed: it must begin with its boundary")
	}
	form := url.Values{}
	parts := multipart.NewReader(bytes.NewReader(body), boundary)
	var kept []uploadPart
	respelled := false
	for range maxParts + 1 {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is an upload that was cut short
			if respelled {
				if in.body, err = writeUpload(kept, boundary); err != nil {
					return fmt.Errorf("the upload is malformed: %w", err)
				}
			}
			return in.addTexts(form)
		}
		var content []byte
		if err == nil {
			content, err = readPart(part)
		}
		if err != nil {
			return fmt.Errorf("the upload is malformed: %.200w", err)
		}
		name := part.FormName()
		if len(content) <= longestBoolean {
			text := respell(in.schema, name, string(content))
			respelled = respelled || text != string(content)
			content = []byte(text)
		}
		if in.schema.HasBoolean() {
			kept = append(kept, uploadPart{part.Header, content})
		}
		if in.schema.Field(name) == nil && (part.FileName() != "" || !utf8.Valid(content)) {
			form.Add(name, describe(part.Header.Get("Content-Type"), part.FileName(), content))
		} else {
			form.Add(name, in.content(name, content))
		}
	}
	return fmt.Errorf("the upload has more than %d parts", maxParts)
}

var encodedName = regexp.MustCompile(`(?i);\s*name\*`)

// readPart refuses what only some backends would decode.
func readPart(part *multipart.Part) ([]byte, error) {
	if disposition := part.Header["Content-Disposition"]; part.FormName() == "" || len(disposition) > 1 || encodedName.MatchString(disposition[0]) {
		return nil, errors.New("each part needs one plain name")
	}
	for _, encoding := range part.Header["Content-Transfer-Encoding"] {
		if !slices.Contains([]string{"7bit", "8bit", "binary"}, strings.ToLower(encoding)) {
			return nil, errors.New("send each part without a Content-Transfer-Encoding")
		}
	}
	return io.ReadAll(part)
}

// content is a declared field's bytes as text: base64 for a file, as on other channels. Text that is
// not UTF-8 counts as Latin-1, which keeps every byte and shows the schema the ASCII that the backend gets.
func (in *input) content(name string, content []byte) string {
	if field := in.schema.Field(name); field != nil && field.Binary {
		return base64.StdEncoding.EncodeToString(content)
	}
	if !utf8.Valid(content) {
		content, _ = charmap.ISO8859_1.NewDecoder().Bytes(content) // every byte is a character
	}
	return string(content)
}

// describe stands in for content that no schema looks into, and only has to identify it.
func describe(mediaType, filename string, content []byte) string {
	return fmt.Sprintf("%+q %+q sha256:%x", cmp.Or(mediaType, "application/octet-stream"), filename, sha256.Sum256(content))
}

// convert gives text the type that the schema declares. Text that is not of
// that type stays text, for the schema to refuse.
func (in *input) convert(name string, texts []string) any {
	field := cmp.Or(in.schema.Field(name), &schema.Field{})
	if len(texts) == 1 {
		value := typed(texts[0], field.Types)
		if _, stillText := value.(string); !stillText || !slices.Contains(field.Types, "array") || slices.Contains(field.Types, "string") {
			return value
		}
	}
	items := make([]any, len(texts))
	for i, text := range texts {
		items[i] = typed(text, field.ItemTypes)
	}
	return items
}

func typed(text string, types []string) any {
	allows := func(t string) bool { return slices.Contains(types, t) }
	if len(types) == 0 || allows("string") {
		return text
	}
	value, _ := jsonvalue.Parse([]byte(text))
	switch value.(type) {
	case json.Number:
		if allows("number") || allows("integer") {
			return value
		}
	case bool:
		if allows("boolean") {
			return value
		}
	case map[string]any:
		if allows("object") {
			return value
		}
	}
	return text
}
