package openapiimport

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

const swagger = `swagger: 2.0
info: {title: Pets, version: 1.0}
basePath: /v2
consumes: [application/json]
parameters:
  Name: {name: name, in: formData, type: string, required: true}
paths:
  /pets:
    get:
      operationId: list
      parameters:
        - {name: tags, in: query, type: array, items: {type: string}}
        - {name: ids, in: query, type: array, collectionFormat: multi, items: {type: integer}}
      responses:
        200: {description: ok, schema: {$ref: '#/definitions/Pet'}}
    post:
      operationId: add
      parameters: [{name: pet, in: body, required: true, schema: {$ref: '#/definitions/Pet'}}]
  /pets/{id}:
    parameters: [{name: id, in: path, type: integer}, {$ref: '#/parameters/Name'}]
    post: {operationId: rename}
    put: {operationId: photo, parameters: [{name: file, in: formData, type: file}]}
definitions:
  Pet: {type: object, required: [born], properties: {born: {type: string, format: date, example: 2020-02-03}}}
`

func TestSwagger(t *testing.T) {
	const want = `capability list {
	route GET /v2/pets
	input '{"type":"object","properties":{"ids":{"type":"array","items":{"type":"integer"}},"tags":{"type":"string","description":"Values separated by commas."}}}'
	output '{"type":"object","properties":{"born":{"type":["string","null"]}}}'
}

capability add {
	route POST /v2/pets
	input '{"type":"object","properties":{"born":{"type":"string","format":"date","examples":["2020-02-03"]}},"required":["born"]}'
}

capability rename {
	route POST /v2/pets/{id}
	body_type application/x-www-form-urlencoded
	input '{"type":"object","properties":{"id":{"type":"integer"},"name":{"type":"string"}},"required":["id","name"]}'
}

capability photo {
	route PUT /v2/pets/{id}
	body_type multipart/form-data
	input '{"type":"object","properties":{"file":{"type":"string","format":"binary"},"id":{"type":"integer"},"name":{"type":"string"}},"required":["id","name"]}'
}
`
	asJSON, err := yamlToJSON(quoteNumbers([]byte(swagger)))
	if err != nil {
		t.Fatal(err)
	}
	for _, content := range []string{swagger, string(asJSON)} {
		got := mustImport(t, write(t, t.TempDir(), "api", content), Options{}).Caddyfile(nil)
		if string(got) != strings.ReplaceAll(want, "'", "`") {
			t.Errorf("got:\n%s", got)
		}
	}
}

func TestURL(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("another server was asked")
	}))
	defer elsewhere.Close()
	mux := http.NewServeMux()
	for path, target := range map[string]string{"/api/openapi.json": "word.yaml", "/api/climbs.json": "../word.yaml"} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			paths := "{/a: {get: {parameters: [{name: w, in: query, schema: {$ref: '" + target + "#/Word'}}]}}}"
			_, _ = w.Write([]byte(document("3.0.3", paths, "")))
		})
	}
	mux.HandleFunc("/api/word.yaml", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte("Word: {maxLength: 7}"))
	})
	mux.Handle("/api/moved", http.RedirectHandler("/api/openapi.json", http.StatusFound))
	mux.Handle("/away", http.RedirectHandler(elsewhere.URL, http.StatusFound))
	server := httptest.NewServer(mux)
	defer server.Close()

	for _, path := range []string{"/api/openapi.json", "/api/moved"} {
		if input := mustImport(t, server.URL+path, Options{}).Capabilities[0].Input; !strings.Contains(string(input), `"maxLength":7`) {
			t.Errorf("%s: %s", path, input)
		}
	}
	for path, want := range map[string]string{
		"/gone": "404", "/away": "redirects", "/api/climbs.json": "outside the document's folder",
	} {
		_, err := File(server.URL+path+"?key=SECRET", Options{})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestParametersThatHoldSlashes(t *testing.T) {
	result := importYAML(t, "3.1.0", `
  /a/{ref}: {get: {parameters: [{name: ref, in: path, x-multi-segment: true, schema: {type: string}}]}}
  /b/{ref}: {get: {parameters: [{name: ref, in: path, x-multi-segment: true, schema: {type: string}}]}}
  /b/{ref}/protection: {delete: {}}
  /c/{file_path}: {get: {}}
  /d/{rest+}: {get: {}}
  /e/{id}: {get: {parameters: [{name: id, in: path, description: The ID or URL-encoded path of the project}]}}
  /f/{xpath}: {get: {}}`, "")
	var routes []string
	for _, c := range result.Capabilities {
		routes = append(routes, c.Route.Path)
	}
	want := []string{
		"/a/{ref...}", "/b/{ref%2F}", "/b/{ref}/protection", "/c/{file_path...}", "/d/{rest...}", "/e/{id%2F}", "/f/{xpath}",
	}
	if !slices.Equal(routes, want) || len(result.Notes) != 5 {
		t.Errorf("got %q, with the notes %v", routes, result.Notes)
	}
}

func TestOnlySafeExamplesOfRequiredFieldsAreImported(t *testing.T) {
	result := importYAML(t, "3.0.3", `
  /a/{token}:
    post:
      parameters:
        - {name: token, in: path, example: SECRET, schema: {type: string}}
        - {name: day, in: query, required: true, example: monday, schema: {type: string}}
      requestBody:
        content:
          application/json:
            example: {city: Oslo, pin: SECRET, hook: 'https://me:SECRET@example.com', login: {name: SECRET}}
            schema:
              required: [city, pin, hook, login]
              properties: {city: {}, pin: {format: password}, hook: {}, login: {}}`, "")
	input := string(result.Capabilities[0].Input)
	if strings.Contains(input, "SECRET") || !strings.Contains(input, `["monday"]`) || !strings.Contains(input, `["Oslo"]`) {
		t.Error(input)
	}
}

func TestWhatWillNotWorkIsNoted(t *testing.T) {
	result := importYAML(t, "3.0.3", `
  /a: {get: {responses: {'302': {description: moved}}}}
  /b: {get: {responses: {'101': {description: socket}}}}
  /c: {get: {parameters: [{name: n, in: query, required: true, schema: {type: string, minLength: 2, maxLength: 1}}]}}`, "")
	for i, want := range []string{"charge_on 302", "WebSocket", "no valid example"} {
		if len(result.Notes) <= i || !strings.Contains(result.Notes[i].Text, want) {
			t.Errorf("no note of %q in %v", want, result.Notes)
		}
	}
}
