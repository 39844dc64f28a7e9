package http

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/jsonvalue"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// Whatever is sent, the input is either refused, or is JSON within the limits that keep validation quick.
func FuzzReadInput(f *testing.F) {
	f.Add("n=1&tags=2", "application/json", []byte(`{"o":{"a":1}}`))
	f.Add("", "application/x-www-form-urlencoded", []byte("n=1e400&o=%7B%7D"))
	f.Add("x=%ff", "multipart/form-data; boundary=b", []byte("--b\r\nContent-Disposition: form-data; name=\"n\"\r\n\r\n1\r\n--b--\r\n"))
	p, err := pipeline.New(pipeline.Config{})
	c := &pipeline.Capability{ID: "a", Route: route.MustParse("POST", "/a"), Input: []byte(`{"properties":{
		"n":{"type":"number","multipleOf":0.5},"o":{"type":"object"},"tags":{"type":"array","items":{"type":"integer"}},"body":{"format":"binary"}}}`)}
	if err != nil || p.Register(c) != nil {
		f.Fatal("cannot set up", err)
	}
	f.Fuzz(func(t *testing.T, query, contentType string, body []byte) {
		r := httptest.NewRequest(http.MethodPost, "/a", bytes.NewReader(body))
		r.URL = &url.URL{Path: "/a", RawQuery: query}
		r.Header.Set("Content-Type", contentType)
		caller := &pipeline.Caller{HTTP: r}
		in := readInput(httptest.NewRecorder(), caller, c)
		if in.Problem != nil {
			return
		}
		c.Schema().Validate(in.Fields)
		for name, value := range in.Fields {
			if _, err := jsonvalue.Parse(jsonvalue.Append(nil, value)); err != nil {
				t.Errorf("field %q: %v", name, err)
			}
		}
		if in.Verbatim.Query != query || !bytes.Equal(in.Verbatim.Body, body) {
			t.Error("the caller's bytes were changed")
		}
	})
}

func TestTextThatIsNotUTF8IsRefused(t *testing.T) {
	c := &pipeline.Capability{ID: "a", Route: route.MustParse("GET", "/a/{id}")}
	for _, sent := range []struct {
		parameter, query string
		refused          bool
	}{{"café", "q=caf%C3%A9", false}, {"caf\xe9", "", true}, {"a", "q=caf%E9", true}, {"a", "caf%E9=1", true}} {
		caller := &pipeline.Caller{HTTP: httptest.NewRequest(http.MethodGet, "/a/b?"+sent.query, nil), Parameters: map[string]string{"id": sent.parameter}}
		if in := readInput(httptest.NewRecorder(), caller, c); (in.Problem != nil) != sent.refused {
			t.Errorf("%q with the query %q: %v", sent.parameter, sent.query, in.Problem)
		}
	}
}

func TestTextInAnotherEncodingIsCheckedAsText(t *testing.T) {
	p, err := pipeline.New(pipeline.Config{})
	c := &pipeline.Capability{ID: "a", Route: route.MustParse("POST", "/a"), Input: []byte(`{"properties":{"body":{"enum":["café","abcd"]}}}`)}
	if err != nil || p.Register(c) != nil {
		t.Fatal("cannot set up", err)
	}
	for body, valid := range map[string]bool{"café": true, "caf\xe9": true, "caf\xe8": false, "\x69\xb7\x1d": false} { // the last is abcd in base64
		caller := &pipeline.Caller{HTTP: httptest.NewRequest(http.MethodPost, "/a", strings.NewReader(body))}
		if in := readInput(httptest.NewRecorder(), caller, c); in.Problem != nil || valid != (c.Schema().Validate(in.Fields) == nil) {
			t.Errorf("%q was read as %q: %v", body, in.Fields, in.Problem)
		}
	}
}

// BenchmarkSmallInput is what every call pays for its input.
func BenchmarkSmallInput(b *testing.B) {
	p, err := pipeline.New(pipeline.Config{})
	c := &pipeline.Capability{ID: "a", Route: route.MustParse("POST", "/a"),
		Input: []byte(`{"type":"object","properties":{"company_id":{"type":"string"}},"required":["company_id"],"additionalProperties":false}`)}
	if err != nil || p.Register(c) != nil {
		b.Fatal("cannot set up", err)
	}
	const text = `{"company_id":"acme"}`
	body := strings.NewReader(text)
	w, caller := httptest.NewRecorder(), &pipeline.Caller{HTTP: httptest.NewRequest(http.MethodPost, "/a", body)}
	caller.HTTP.Header.Set("Content-Type", pipeline.JSONBody)
	b.ReportAllocs()
	for b.Loop() {
		body.Reset(text)
		if in := readInput(w, caller, c); in.Problem != nil || c.Schema().Validate(in.Fields) != nil || in.Digest() == nil {
			b.Fatal("refused")
		}
	}
}
