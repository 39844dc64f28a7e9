package openapiimport

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"regexp"
	"unicode/utf8"

	"github.com/getkin/kin-openapi/openapi3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileMiB = 64
	maxFiles   = 10_000
)

// remoteMark replaces the key of a $ref to a URL before parsing. The parser
// would refuse the whole document; this way only the operations whose input
// depends on the reference are lost.
const remoteMark = "x-remote-reference"

var remoteRef = regexp.MustCompile(`\$ref(["']?\s*:\s*["']?https?:\\?/\\?/)`)

// description is a parsed document, with the files that it refers to.
type description struct {
	*openapi3.T
	numbers numbers
}

// load parses the document and the files that it refers to, which must
// lie in its folder or below: a stranger's document cannot pull in other files.
func load(from source) (*description, error) {
	text, err := readText(from.document())
	if err != nil {
		return nil, err
	}
	doc := &description{new(openapi3.T), numbers{}}
	doc.numbers.collect(text)
	loader := doc.newLoader(from)
	// The loader would read JSON as YAML, whose scanner takes over 100 times its size in memory.
	location := &url.URL{Path: from.name}
	if json.Unmarshal(text, doc.T) == nil {
		err = loader.ResolveRefsIn(doc.T, location)
	} else {
		doc.T, err = loader.LoadFromDataWithPath(quoteNumbers(text), location)
	}
	switch {
	case err == nil && (doc.IsOpenAPI30() || doc.IsOpenAPI31OrLater()):
		return doc, nil
	case version2.Match(text):
		doc.T, err = convertSwagger(text, doc.newLoader(from), location)
		return doc, err
	case err != nil:
		return nil, err
	}
	return nil, fmt.Errorf(`this is not an OpenAPI 3 document, nor Swagger 2.0: its "openapi" field is %q`, doc.OpenAPI)
}

// newLoader reads only the files beside the document, and no more than a stranger's server should make it.
func (doc *description) newLoader(from source) *openapi3.Loader {
	loader := openapi3.NewLoader()
	files := map[string][]byte{}
	loader.ReadFromURIFunc = func(_ *openapi3.Loader, ref *url.URL) ([]byte, error) {
		if ref.Scheme != "" || ref.Host != "" || !filepath.IsLocal(ref.Path) {
			return nil, fmt.Errorf("%s is outside the document's folder; move it there, or bundle the document into one file", ref.Redacted())
		}
		if text, known := files[ref.Path]; known {
			return text, nil
		}
		if len(files) >= maxFiles {
			return nil, fmt.Errorf("the document refers to more than %d files; bundle it into one", maxFiles)
		}
		text, err := readText(from.beside(ref.Path))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", ref.Path, err)
		}
		doc.numbers.collect(text)
		files[ref.Path] = quoteNumbers(text)
		return files[ref.Path], nil
	}
	return loader
}

func readText(file io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileMiB<<20+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileMiB<<20 {
		return nil, fmt.Errorf("the file is larger than %d MiB", maxFileMiB)
	}
	if !utf8.Valid(text) { // the JSON parser would quietly replace the bytes
		return nil, errors.New("the file is not UTF-8 text; save it in that encoding")
	}
	return remoteRef.ReplaceAll(text, []byte(remoteMark+"$1")), nil
}

// remoteError reports whether a part of the document was a reference to a URL.
func remoteError(extensions map[string]any) error {
	target, ok := extensions[remoteMark].(string)
	if !ok {
		return nil
	}
	if u, err := url.Parse(target); err == nil {
		u.User, u.RawQuery = nil, ""
		target = u.String()
	}
	return fmt.Errorf("it refers to %q, which is never fetched; save that file beside the document and refer to it there", target)
}
