package http

import (
	"bytes"
	"mime/multipart"
	"net/textproto"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
)

// Clients write a boolean in many ways, and backends disagree about most: one takes "False" for
// true, and another takes "1" for false. So the gateway rewrites each as true or false before
// it reads the input, and the backend gets the very text that was checked and priced.

const longestBoolean = len("false")

var booleans = map[string]string{
	"true": "true", "1": "true", "yes": "true", "on": "true", "t": "true", "y": "true",
	"false": "false", "0": "false", "no": "false", "off": "false", "f": "false", "n": "false",
}

// respell returns the text that stands for a field's value.
func respell(s *schema.Schema, name, text string) string {
	field := s.Field(name)
	if field == nil {
		return text
	}
	allows := func(kind string) bool {
		return slices.Contains(field.Types, kind) || slices.Contains(field.ItemTypes, kind)
	}
	if !allows("boolean") || allows("string") || len(text) > longestBoolean {
		return text
	}
	if (text == "0" || text == "1") && (allows("integer") || allows("number")) {
		return text
	}
	if standard, known := booleans[strings.ToLower(text)]; known {
		return standard
	}
	return text
}

// respellForm respells the values of a query or a form, and leaves every other byte as it is.
func respellForm(s *schema.Schema, encoded string) string {
	if !s.HasBoolean() {
		return encoded
	}
	var form strings.Builder
	for pair := range strings.SplitAfterSeq(encoded, "&") {
		escapedName, rest, _ := strings.Cut(pair, "=")
		text := strings.TrimSuffix(rest, "&")
		name, _ := url.QueryUnescape(escapedName) // a malformed name is refused when the form is read
		if standard := respell(s, name, text); standard != text {
			pair = escapedName + "=" + standard + rest[len(text):]
		}
		form.WriteString(pair)
	}
	return form.String()
}

// uploadPart is one part of a multipart body.
type uploadPart struct {
	header  textproto.MIMEHeader
	content []byte
}

// writeUpload makes a multipart body again, after a part has been respelled.
func writeUpload(parts []uploadPart, boundary string) ([]byte, error) {
	var body bytes.Buffer
	upload := multipart.NewWriter(&body)
	if err := upload.SetBoundary(boundary); err != nil {
		return nil, err
	}
	for _, part := range parts {
		w, _ := upload.CreatePart(part.header) // writes to a buffer cannot fail
		_, _ = w.Write(part.content)
	}
	err := upload.Close()
	return body.Bytes(), err
}
