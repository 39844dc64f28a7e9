package pipeline

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/jsonvalue"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// Body types that hold several fields.
const (
	JSONBody      = "application/json"
	FormBody      = "application/x-www-form-urlencoded"
	MultipartBody = "multipart/form-data"
)

// IsJSON reports whether a media type is JSON.
func IsJSON(mediaType string) bool {
	return mediaType == JSONBody || strings.HasSuffix(mediaType, "+json")
}

// backendPath fills in the backend's route, unless the path would then be another's.
func (p *Pipeline) backendPath(req *Request) (string, *Problem) {
	c, verbatim := req.Capability, req.Input.Verbatim
	value := func(name string) string {
		if verbatim != nil {
			if text, ok := req.Caller.Parameters[name]; ok {
				return text
			}
		}
		return Text(req.Input.Fields[name])
	}
	var subtree []string
	if verbatim != nil {
		subtree = verbatim.Subtree
	}
	path, err := c.Backend.ExpandAsSent(value, subtree)
	if unsafe, failed := errors.AsType[route.ParameterError](err); failed {
		return "", InvalidInput(FieldError{Field: unsafe.Name, Message: route.UnsafeValue})
	}

	names := c.Backend.Parameters()
	var cause string
	switch {
	case len(names) == 0:
		return path, nil
	case p.spellsAnother(c, path) || p.Secluded(path):
		cause = "the path would name another capability"
	case p.StraysBeneath(c.Backend, path):
		cause = "the path would lie beneath another route, so it needs a capability of its own"
	default:
		return path, nil
	}
	fields := make([]FieldError, len(names))
	for i, name := range names {
		fields[i] = FieldError{Field: name, Message: cause}
	}
	return "", InvalidInput(fields...)
}

// encode turns the input into the capability's backend call to that path.
func (p *Pipeline) encode(req *Request, path string) (BackendRequest, error) {
	c, fields := req.Capability, req.Input.Fields
	call := BackendRequest{Caller: req.Caller, Capability: c.ID, Method: c.Backend.Method, Path: path}
	verbatim := req.Input.Verbatim
	for name := range fields {
		// PHP drops leading spaces, and reads a dot as an underscore.
		if read := strings.TrimLeft(name, " "); (read == "_method" || read == ".method") && c.schema.Field(name) == nil {
			return call, errors.New("_method: some backends would take it for another route's method")
		}
	}

	if verbatim != nil && req.Caller.HTTP.Method == http.MethodHead && call.Method == http.MethodGet {
		call.Method = http.MethodHead
	}

	var err error
	inPath := c.Backend.Parameters()
	if verbatim != nil && c.sameEncoding {
		call.Query, call.Body = verbatim.Query, verbatim.Body
		call.Unread = verbatim.Unread
		call.contentType = req.Caller.HTTP.Header.Get("Content-Type")
		if c.StrictPlaces {
			err = c.checkPlaces(req, &call)
		}
	} else {
		query, body := url.Values{}, map[string]any{}
		for name, value := range fields {
			switch {
			case slices.Contains(inPath, name):
			case !c.HasBody() || slices.Contains(c.Query, name):
				query[name] = texts(value)
			default:
				body[name] = value
			}
		}
		call.Query = query.Encode()
		if c.HasBody() {
			call.Body, call.contentType, err = c.encodeBody(body)
		}
	}
	return call, err
}

// checkPlaces sees that the backend finds each field where it looks for it. Otherwise it
// would use a default that nobody has judged.
func (c *Capability) checkPlaces(req *Request, call *BackendRequest) error {
	query, _ := ParseForm(req.Input.Verbatim.Query) // the adapter has read it
	if err := c.checkQueryNames(query); err != nil {
		return err
	}
	inPath := c.Backend.Parameters()
	misplaced := map[string]any{}
	for name, value := range req.Input.Fields {
		if slices.Contains(inPath, name) {
			continue
		}
		forQuery := !c.HasBody() || slices.Contains(c.Query, name)
		if forQuery && !query.Has(name) {
			return fmt.Errorf("%.100s: send it in the query", name)
		}
		if !forQuery && query.Has(name) && c.schema.Field(name) != nil && c.bodyCanHold(name) {
			misplaced[name] = value
		}
	}
	if len(misplaced) == 0 {
		return nil
	}
	if len(call.Body) > 0 || req.Caller.HTTP.Header.Get("Content-Encoding") != "" {
		return fmt.Errorf(`%s: send it in the body; if this is your site and the backend takes it in the query, `+
			`list it under "query"`, slices.Min(slices.Collect(maps.Keys(misplaced))))
	}
	// The caller sent no body, so the backend can have the fields in both places.
	var err error
	call.Body, call.contentType, err = c.encodeBody(misplaced)
	return err
}

// checkQueryNames refuses two spellings of one name. A backend that takes them for the same
// field chooses by their order, which is no part of the input.
func (c *Capability) checkQueryNames(query url.Values) error {
	spellings := map[string]string{}
	for name := range query {
		if c.schema.Field(name) != nil {
			continue
		}
		plain := schema.Plain(name)
		if other, taken := spellings[plain]; taken {
			return fmt.Errorf("%.100s, %.100s: some backends would take these for one field; send one", other, name)
		}
		spellings[plain] = name
	}
	return nil
}

// bodyCanHold reports whether the backend's body has a place for the field.
func (c *Capability) bodyCanHold(name string) bool {
	return name == BodyField || IsJSON(c.BodyType) || c.BodyType == FormBody || c.BodyType == MultipartBody
}

// HasWholeBody reports whether BodyField, if it is the only field for the body, is the body itself.
func (c *Capability) HasWholeBody() bool {
	if !IsJSON(c.BodyType) {
		return c.BodyType != FormBody && c.BodyType != MultipartBody
	}
	field := c.schema.Field(BodyField)
	return field != nil && slices.Contains(field.Types, "array")
}

// texts spells a field for a query or a form, where an array is a repeated name.
func texts(value any) []string {
	items, isArray := value.([]any)
	if !isArray && value != nil {
		items = []any{value}
	}
	spelled := make([]string, len(items))
	for i, item := range items {
		spelled[i] = Text(item)
	}
	return spelled
}

func (c *Capability) encodeBody(fields map[string]any) (body []byte, contentType string, err error) {
	whole, hasWhole := fields[BodyField]
	switch {
	case c.BodyType == FormBody:
		form := url.Values{}
		for name, value := range fields {
			form[name] = texts(value)
		}
		return []byte(form.Encode()), FormBody, nil
	case c.BodyType == MultipartBody:
		return c.encodeMultipart(fields)
	case !IsJSON(c.BodyType):
		if len(fields) > 1 || len(fields) == 1 && !hasWhole {
			return nil, "", fmt.Errorf("only the field %q can travel in a %s body", BodyField, c.BodyType)
		}
		body, err = c.fieldBytes(BodyField, Text(whole))
		return body, c.BodyType, err
	}
	// An object may well have a text field called "body"; only an array is surely the whole.
	if _, isArray := whole.([]any); isArray && len(fields) == 1 {
		return jsonvalue.Append(nil, whole), c.BodyType, nil
	}
	return jsonvalue.Append(nil, fields), c.BodyType, nil
}

func (c *Capability) encodeMultipart(fields map[string]any) (body []byte, contentType string, err error) {
	var buffer bytes.Buffer
	form := multipart.NewWriter(&buffer)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		for _, text := range texts(fields[name]) {
			content, err := c.fieldBytes(name, text)
			if err != nil {
				return nil, "", err
			}
			if c.isFile(name) {
				part, _ := form.CreatePart(fileHeader(name, content)) // writes to a buffer cannot fail
				_, _ = part.Write(content)
			} else {
				_ = form.WriteField(name, text)
			}
		}
	}
	err = form.Close()
	return buffer.Bytes(), form.FormDataContentType(), err
}

// extensions has the types that a file's first bytes tell for sure. Text and ZIP archives could be of many formats.
var extensions = map[string]string{
	"application/pdf": ".pdf", "image/png": ".png", "image/jpeg": ".jpg", "image/gif": ".gif", "image/webp": ".webp",
	"audio/mpeg": ".mp3", "audio/wave": ".wav", "application/ogg": ".ogg", "video/mp4": ".mp4", "video/webm": ".webm",
}

// fileHeader describes a file that came without a name or a type. Many backends judge an upload by its extension.
func fileHeader(field string, content []byte) textproto.MIMEHeader {
	kind := http.DetectContentType(content)
	return textproto.MIMEHeader{
		"Content-Disposition": {multipart.FileContentDisposition(field, field+extensions[kind])},
		"Content-Type":        {kind},
	}
}

// Files names the fields that the input holds in base64, and the backend gets as bytes.
func (c *Capability) Files() []string {
	if !c.HasBody() || IsJSON(c.BodyType) || c.BodyType == FormBody {
		return nil
	}
	return c.schema.Files()
}

func (c *Capability) isFile(name string) bool {
	field := c.schema.Field(name)
	return field != nil && field.Binary
}

// fieldBytes returns a field's content, which for a file is base64 in the input.
func (c *Capability) fieldBytes(name, text string) ([]byte, error) {
	if !c.isFile(name) {
		return []byte(text), nil
	}
	content, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, fmt.Errorf("%s: a file must be base64: %w", name, err)
	}
	return content, nil
}
