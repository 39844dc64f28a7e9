package pipeline

import (
	"mime"
	"slices"
	"strings"
)

// ContentType is a body's label.
type ContentType struct {
	// MediaType and Charset are in lower case.
	MediaType, Charset string
	Boundary           string
}

// ParseContentType reads a Content-Type header. After an error it still has the media type, if that much could be read.
func ParseContentType(header string) (ContentType, error) {
	if header == JSONBody {
		return ContentType{MediaType: JSONBody}, nil
	}
	mediaType, parameters, err := mime.ParseMediaType(header)
	return ContentType{mediaType, strings.ToLower(parameters["charset"]), parameters["boundary"]}, err
}

// UTF8 reports whether text under this label is read as UTF-8.
func (t ContentType) UTF8() bool {
	return slices.Contains([]string{"", "utf-8", "utf8", "us-ascii"}, t.Charset)
}

// MediaType returns a content type in lower case, without its parameters.
func MediaType(contentType string) string {
	name, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(name))
}

// IsStream reports whether a content type is a stream of events or records.
func IsStream(contentType string) bool {
	switch MediaType(contentType) {
	case "text/event-stream", "application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonlines", "application/json-seq":
		return true
	}
	return false
}
