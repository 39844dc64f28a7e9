package openapiimport

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// maxBodyParts stops schemas that include each other many times over from growing without bound.
const maxBodyParts = 2000

// addBody adds the request body, and returns its media type unless that is JSON.
func (in *input) addBody() (string, error) {
	if in.op.RequestBody == nil || in.op.RequestBody.Value == nil {
		return "", nil
	}
	body := in.op.RequestBody.Value
	if err := remoteError(body.Extensions); err != nil || len(body.Content) == 0 {
		return "", err
	}
	if in.op.method == http.MethodGet || in.op.method == http.MethodHead {
		if body.Required {
			return "", fmt.Errorf("it needs a body, which a %s call does not carry", in.op.method)
		}
		return "", nil
	}
	mediaType, media, err := preferredMedia(body.Content)
	if err != nil {
		return "", err
	}
	from := resolved(media.Schema)
	if !in.methodHasBody() && (body.Required || len(fieldsOf(from)) > 0) {
		in.op.notef("only the HTTP channel can send the body of a %s call", in.op.method)
	}

	switch {
	case mediaType == pipeline.FormBody:
		in.addFields(from)
		in.encodeForm(from, media.Encoding)
	case mediaType == pipeline.MultipartBody:
		in.inUpload = true
		in.addFields(from)
		in.inUpload = false
	case pipeline.IsJSON(mediaType) && !mayBe(from, "array", "string", "number", "integer", "boolean"):
		in.addFields(from)
	case pipeline.IsJSON(mediaType):
		if !mayBe(from, "array") {
			in.op.notef("only the HTTP channel can send a JSON body that is neither an object nor an array")
		}
		in.add(pipeline.BodyField, in.inline(media.Schema), body.Required)
	default:
		raw := text(cmp.Or(body.Description, from.Description))
		raw.ContentMediaType = mediaType
		if !textTypes.MatchString(mediaType) {
			raw.Format = "binary"
		}
		in.add(pipeline.BodyField, raw, body.Required)
	}
	in.addBodyExamples(media)
	if mediaType == pipeline.JSONBody {
		return "", nil
	}
	return mediaType, nil
}

var (
	mediaTypeSyntax = regexp.MustCompile(`^[\w.+*-]+/[\w.+*-]+$`)
	textTypes       = regexp.MustCompile(`^text/|[/+-](xml|yaml|ndjson|jsonl|sdp|sql|graphql)$`)
)

// preferredMedia picks the encoding whose fields the gateway can best check.
func preferredMedia(content openapi3.Content) (string, *openapi3.MediaType, error) {
	offered := map[string]*openapi3.MediaType{}
	for _, key := range slices.Sorted(maps.Keys(content)) {
		name, _, _ := mime.ParseMediaType(key) // a bad parameter still yields the name
		media := cmp.Or(content[key], new(openapi3.MediaType))
		switch {
		case !mediaTypeSyntax.MatchString(name):
			continue
		case strings.Contains(name, "*") && (pipeline.IsJSON(name) || mayBe(resolved(media.Schema), "object", "array")):
			name = pipeline.JSONBody
		case strings.Contains(name, "*"):
			name = "application/octet-stream"
		}
		offered[name] = media
	}
	names := slices.Sorted(maps.Keys(offered))
	otherJSON := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !pipeline.IsJSON(name) })
	for _, name := range slices.Concat([]string{pipeline.JSONBody}, otherJSON, []string{pipeline.FormBody, pipeline.MultipartBody}, names) {
		if media := offered[name]; media != nil {
			return name, media, nil
		}
	}
	return "", nil, errors.New("its body has no valid media type")
}

// addFields makes the fields of an object body the input's own. Every schema that
// applies to the object is written out, because each may have to admit other fields.
func (in *input) addFields(from *openapi3.Schema) {
	enclosing := map[*openapi3.Schema]bool{}
	var part func(*openapi3.SchemaRef) *schema
	part = func(ref *openapi3.SchemaRef) *schema {
		if ref == nil {
			return nil
		}
		from := *resolved(ref)
		if enclosing[ref.Value] || from.Always != nil && *from.Always {
			return newObject() // A subtype includes its parent, which is already being checked.
		}
		if len(in.bodyParts) >= maxBodyParts {
			in.fail(fmt.Errorf("its body is composed of more than %d schemas", maxBodyParts))
			return newObject()
		}
		enclosing[ref.Value] = true
		defer delete(enclosing, ref.Value)
		from.Nullable, from.Default = false, nil
		s := in.value(&from, part)
		if s.never {
			s = newObject()
			s.Not = &schema{}
		}
		in.bodyParts = append(in.bodyParts, s)
		for _, name := range slices.Concat(slices.Collect(maps.Keys(s.Properties)), s.Required) {
			in.used[name] = true
		}
		return s
	}
	in.body = part(from.NewRef())
}

// encodeForm replaces each field of a form that does not travel under its own name, or as its own type.
func (in *input) encodeForm(from *openapi3.Schema, encodings map[string]*openapi3.Encoding) {
	for _, name := range slices.Sorted(maps.Keys(encodings)) {
		encoding, property := encodings[name], from.Properties[name]
		if encoding == nil || property == nil {
			continue
		}
		fields, bracketed := in.textFields(&openapi3.Parameter{
			Name: name, Schema: property, Style: encoding.Style, Explode: encoding.Explode,
			Required: slices.Contains(in.body.Required, name),
		})
		delete(in.body.Properties, name)
		in.body.Required = slices.DeleteFunc(in.body.Required, func(required string) bool { return required == name })
		if bracketed {
			in.body.PatternProperties[bracketedNames(name)] = &schema{}
		}
		for _, f := range fields {
			in.hideSecret(f.name, f.schema)
			in.used[f.name], in.body.Properties[f.name] = true, f.schema
			if f.required && !slices.Contains(in.body.Required, f.name) {
				in.body.Required = append(in.body.Required, f.name)
			}
		}
	}
}
