package discovery

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	jsonv1 "encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const jsonType = "application/json"

// siteURL stands for the site's address while a document is rendered, since
// that can differ from one request to the next. No merchant's text contains it.
var siteURL = rand.Text()

// rendered is a document, cut at each mention of the site's address.
type rendered struct {
	parts [][]byte
	size  int
	etag  string
}

// static serves a document that is rendered once, when it is first asked for,
// so that loading a large configuration does not wait for it.
func static(contentType string, render func() ([]byte, error)) func(http.ResponseWriter, *pipeline.Caller) {
	load := sync.OnceValues(func() (rendered, error) {
		text, err := render()
		parts := bytes.Split(text, []byte(siteURL))
		plain := bytes.Join(parts, nil)
		return rendered{parts, len(plain), fmt.Sprintf(`W/"%.12x"`, sha256.Sum256(plain))}, err
	})
	return func(w http.ResponseWriter, caller *pipeline.Caller) {
		doc, err := load()
		if err != nil {
			pipeline.NewProblem(pipeline.Unavailable, "The document cannot be generated: %v.", err).Write(w)
			return
		}
		h := w.Header()
		h.Set("Access-Control-Allow-Origin", "*")
		h.Set("Cache-Control", "no-cache") // a reload changes prices at once
		h.Set("Etag", doc.etag)
		if caller.HTTP.Header.Get("If-None-Match") == doc.etag {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		quoted, _ := jsontext.AppendQuote(nil, caller.BaseURL) // mends invalid UTF-8
		base := quoted[1 : len(quoted)-1]
		h.Set("Content-Type", contentType)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Content-Length", strconv.Itoa(doc.size+len(base)*(len(doc.parts)-1)))
		for i, part := range doc.parts { // writes fail only if the caller has left
			if i > 0 {
				_, _ = w.Write(base)
			}
			_, _ = w.Write(part)
		}
	}
}

// encode writes the same bytes for the same configuration.
func encode(document any) ([]byte, error) {
	return json.Marshal(document, json.Deterministic(true), json.WithMarshalers(numbers), jsontext.AllowInvalidUTF8(true))
}

// numbers keeps a schema's numbers as the merchant wrote them.
var numbers = json.MarshalFunc(func(n jsonv1.Number) ([]byte, error) { return []byte(n), nil })
