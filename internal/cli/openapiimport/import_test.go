package openapiimport

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	validator "github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const sample = "../../../examples/openapi/companies.yaml"

func write(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustImport(t *testing.T, path string, options Options) Result {
	t.Helper()
	result, err := File(path, options)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func document(version, paths, rest string) string {
	return "openapi: " + version + "\ninfo: {title: t, version: '1'}\npaths: " + paths + "\n" + rest
}

func importYAML(t *testing.T, version, paths, rest string) Result {
	t.Helper()
	return mustImport(t, write(t, t.TempDir(), "api.yaml", document(version, paths, rest)), Options{})
}

func ids(result Result) (list []string) {
	for _, c := range result.Capabilities {
		list = append(list, c.ID)
	}
	return list
}

func TestSample(t *testing.T) {
	const want = `capability company.verify {
	name "Company verification"
	description "Checks a company against the public register."
	route POST /v1/companies/verify
	input '{"type":"object","properties":{"company_id":{"type":"string","maxLength":40},"country":{"type":["string","null"]}},"required":["company_id"],"additionalProperties":false}'
	price 0.08 USDC
}

capability company.get {
	name "Company details"
	description "Company details"
	route GET /v1/companies/{id}
	input '{"type":"object","properties":{"fields":{"type":"array","items":{"enum":["name","country","status"]}},"id":{"type":"string","maxLength":40}},"required":["id"]}'
	price 0.08 USDC
}

capability get.health {
	route GET /v1/health
	price 0.08 USDC
}
`
	clean, err := os.ReadFile(sample)
	if err != nil {
		t.Fatal(err)
	}
	windows := strings.ReplaceAll(string(clean), "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	if err != nil {
		t.Fatal(err)
	}
	from, _ := newSource(sample) // only a URL can be malformed
	doc, err := load(from)
	if err != nil {
		t.Fatal(err)
	}
	asJSON, err := json.MarshalIndent(doc.T, "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"clean": string(clean), "windows": "\ufeff" + windows, "utf-16": utf16,
		"json": "\ufeff" + string(asJSON), "json with escaped slashes": strings.ReplaceAll(string(asJSON), "/", `\/`),
	} {
		got := mustImport(t, write(t, t.TempDir(), "my api #1.txt", content), Options{}).Caddyfile([]string{"0.08 USDC"})
		if string(got) != strings.ReplaceAll(want, "'", "`") {
			t.Errorf("%s:\n%s", name, got)
		}
	}
	if got := mustImport(t, sample, Options{}).Caddyfile(nil); bytes.Contains(got, []byte("price")) {
		t.Errorf("a price was guessed:\n%s", got)
	}
}

func TestFilters(t *testing.T) {
	for want, options := range map[string]Options{
		"company.verify company.get": {Tags: []string{"companies"}},
		"company.get":                {Operations: []string{"company.get"}},
		"company.verify get.health":  {Tags: []string{"operations"}, Operations: []string{"company.verify"}},
	} {
		if got := strings.Join(ids(mustImport(t, sample, options)), " "); got != want {
			t.Errorf("%+v selects %s, want %s", options, got, want)
		}
	}
	for _, options := range []Options{{Tags: []string{"companies", "typo"}}, {Operations: []string{"typo"}}} {
		if _, err := File(sample, options); err == nil || !strings.Contains(err.Error(), `"typo"`) {
			t.Errorf("%+v: %v", options, err)
		}
	}
}

// Each case's input is checked by what the gateway's own validator then accepts.
func TestInput(t *testing.T) {
	body := func(mediaType, media string) string {
		return "requestBody: {required: true, content: {'" + mediaType + "': " + media + "}}"
	}
	jsonBody := func(schema string) string { return body(pipeline.JSONBody, "{schema: "+schema+"}") }
	const components = `components:
  securitySchemes: {key: {type: apiKey, in: query, name: api_key}}
  schemas:
    Tree: {type: object, properties: {size: {type: integer}, children: {type: array, items: {$ref: '#/components/schemas/Tree'}}}}
    Word: {type: string, minLength: 2}
    Pet: {required: [kind], discriminator: {propertyName: kind}, oneOf: [{$ref: '#/components/schemas/Cat'}, {$ref: '#/components/schemas/Dog'}]}
    Cat: {allOf: [{$ref: '#/components/schemas/Pet'}, {required: [name], properties: {lives: {type: integer}}}]}
    Dog: {allOf: [{$ref: '#/components/schemas/Pet'}, {required: [name], properties: {tricks: {type: array}}}]}
    ByName: {type: object, additionalProperties: false, required: [name], properties: {name: {type: string}}}
    ByNumber: {type: object, additionalProperties: false, required: [number], properties: {number: {type: integer}}}
`
	for _, c := range []struct {
		name, version, route, operation string
		wantRoute, wantQuery, wantType  string
		accepts, refuses                []string
	}{{
		name: "recursive reference", route: "post /a", operation: jsonBody("{$ref: '#/components/schemas/Tree'}"),
		accepts: []string{`{"children":[{"children":[{"size":1}]}]}`}, refuses: []string{`{"children":[{"children":[{"size":"1"}]}]}`},
	}, {
		name: "nullable", route: "post /a",
		operation: jsonBody(`{properties: {a: {type: string, enum: [x], nullable: true}, b: {nullable: true, allOf: [{$ref: '#/components/schemas/Word'}]},
			c: {$ref: '#/components/schemas/Word', nullable: true}, d: {$ref: '#/components/schemas/Word'}}}`),
		accepts: []string{`{"a":null,"b":null,"c":null}`, `{"a":"x","b":"ab"}`}, refuses: []string{`{"d":null}`, `{"a":"y"}`, `{"b":"a"}`, `{"c":1}`},
	}, {
		name: "closed choices beside a path and a query", route: "put /a/{id}", wantQuery: "dry",
		operation: "parameters: [{name: id, in: path, schema: {type: integer}}, {name: dry, in: query, schema: {type: boolean}}], " +
			jsonBody("{oneOf: [{$ref: '#/components/schemas/ByName'}, {$ref: '#/components/schemas/ByNumber'}]}"),
		accepts: []string{`{"id":1,"dry":true,"name":"n"}`, `{"id":1,"number":2}`},
		refuses: []string{`{"id":1}`, `{"id":1,"name":"n","number":2}`, `{"id":"x","name":"n"}`, `{"id":1,"name":"n","other":1}`},
	}, {
		name: "subtypes told apart by a discriminator", route: "post /a", operation: jsonBody("{$ref: '#/components/schemas/Pet'}"),
		accepts: []string{`{"kind":"Cat","name":"n"}`}, refuses: []string{`{"name":"n"}`, `{"kind":"Cat"}`},
	}, {
		name: "path parameter named like a body field", route: "put /a/{name}", wantRoute: "PUT /a/{path_name}",
		operation: jsonBody("{$ref: '#/components/schemas/ByName'}"),
		accepts:   []string{`{"path_name":"old","name":"new"}`}, refuses: []string{`{"path_name":"old"}`},
	}, {
		name: "part of a segment", route: "get /calls/{call.sid}.json", wantRoute: "GET /calls/{call_sid}",
		accepts: []string{`{"call_sid":"CA1.json"}`}, refuses: []string{`{"call_sid":"CA1xjson"}`},
	}, {
		name: "read-only field", route: "post /a",
		operation: jsonBody("{required: [id, name], allOf: [{properties: {id: {readOnly: true}}}]}"),
		accepts:   []string{`{"name":1}`}, refuses: []string{`{}`},
	}, {
		name: "3.0 bounds", route: "post /a", operation: jsonBody("{properties: {n: {minimum: 0, exclusiveMinimum: true, maximum: 5, exclusiveMaximum: false}}}"),
		accepts: []string{`{"n":5}`}, refuses: []string{`{"n":0}`, `{"n":6}`},
	}, {
		name: "integers that a float cannot hold", route: "post /a",
		operation: jsonBody("{properties: {id: {type: integer, enum: [9007199254740993], maximum: 9007199254740993}}}"),
		accepts:   []string{`{"id":9007199254740993}`}, refuses: []string{`{"id":9007199254740992}`},
	}, {
		name: "3.1 keywords", version: "3.1.0", route: "post /a",
		operation: jsonBody(`{properties: {n: {type: [number, 'null'], exclusiveMinimum: 0}, w: {$ref: '#/components/schemas/Word', maxLength: 3},
			pair: {prefixItems: [{const: 1}], items: false}}}`),
		accepts: []string{`{"n":null,"w":"abc","pair":[1]}`}, refuses: []string{`{"n":0}`, `{"w":"a"}`, `{"w":"abcd"}`, `{"pair":[2]}`, `{"pair":[1,1]}`},
	}, {
		name: "query styles", route: "get /a",
		operation: `parameters: [{name: id, in: query, required: true, schema: {type: array, items: {type: integer}}},
			{name: csv, in: query, explode: false, schema: {type: array, items: {type: integer}}},
			{name: page, in: query, schema: {type: object, properties: {size: {type: integer}}}},
			{name: filter, in: query, style: deepObject, schema: {type: object, properties: {age: {type: integer}}}},
			{name: api_key, in: query, required: true, schema: {type: string}}]`,
		accepts: []string{`{"id":[1,2],"csv":"1,2","size":3,"filter[age]":4}`},
		refuses: []string{`{}`, `{"id":["x"]}`, `{"id":[1],"size":"x"}`, `{"id":[1],"filter[age]":"x"}`},
	}, {
		name: "array body", route: "post /a", operation: jsonBody("{type: array, items: {$ref: '#/components/schemas/Word'}}"),
		accepts: []string{`{"body":["ab"]}`}, refuses: []string{`{}`, `{"body":["a"]}`},
	}, {
		name: "raw body", route: "post /a", wantType: "text/csv", operation: body("text/csv; charset=utf-8", "{}"),
		accepts: []string{`{"body":"a,b"}`}, refuses: []string{`{}`},
	}, {
		name: "upload", route: "post /a", wantType: pipeline.MultipartBody,
		operation: body(pipeline.MultipartBody, "{schema: {required: [file], properties: {file: {type: string, format: binary}}}}"),
		accepts:   []string{`{"file":"YQ=="}`}, refuses: []string{`{}`},
	}, {
		name: "form with brackets", route: "post /a", wantType: pipeline.FormBody,
		operation: body(pipeline.FormBody, `{encoding: {metadata: {style: deepObject}},
			schema: {additionalProperties: false, properties: {amount: {type: integer}, metadata: {type: object}}}}`),
		accepts: []string{`{"amount":1,"metadata[order]":"7"}`}, refuses: []string{`{"other[order]":"7"}`},
	}} {
		t.Run(c.name, func(t *testing.T) {
			method, path, _ := strings.Cut(c.route, " ")
			if c.version == "" {
				c.version = "3.0.3"
			}
			result := importYAML(t, c.version, fmt.Sprintf("{'%s': {%s: {%s}}}", path, method, strings.ReplaceAll(c.operation, "\n", " ")), components)
			if len(result.Capabilities) != 1 {
				t.Fatalf("skipped: %v", result.Skipped)
			}
			got := result.Capabilities[0]
			if c.wantRoute != "" && got.Route.String() != c.wantRoute || strings.Join(got.Query, " ") != c.wantQuery || got.BodyType != c.wantType {
				t.Errorf("route %s, query %q, body type %q", got.Route, got.Query, got.BodyType)
			}
			compiled, err := validator.Compile(got.Input)
			if err != nil {
				t.Fatal(err)
			}
			for _, example := range slices.Concat(c.accepts, c.refuses) {
				value := pipeline.JSONInput([]byte(example))
				if value.Problem != nil {
					t.Fatal(value.Problem)
				}
				if violations := compiled.Validate(value.Fields); (violations == nil) != slices.Contains(c.accepts, example) {
					t.Errorf("%s: violations %v under %s", example, violations, got.Input)
				}
			}
		})
	}
}

func TestRoutesAndIDs(t *testing.T) {
	long := strings.Repeat("x", 70)
	result := importYAML(t, "3.1.0", `
  /a: {get: {operationId: 'repos/list for "org"'}, put: {operationId: `+long+`a}, post: {operationId: `+long+`b}}
  /b c/é: {get: {operationId: 日本語}}
  /c/{id}/d: {servers: [{url: '{scheme}://{host}/{version}/', variables: {version: {default: v2}}}], get: {}}
  /d: {get: {operationId: 2fa, servers: [{url: 'https://user:secret@example.com'}]}}`, "servers: [{url: /api}]")
	var got []string
	for _, c := range result.Capabilities {
		got = append(got, c.ID+" "+c.Route.String())
	}
	want := []string{
		"repos.list_for_org GET /api/a", long[:64] + " POST /api/a", long[:62] + "_2 PUT /api/a",
		"get.b_c GET /api/b%20c/%C3%A9", "get.c.id.d GET /v2/c/{id}/d", "fa GET /d",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, skipped %v", got, result.Skipped)
	}
	if route := mustImport(t, sample, Options{BasePath: "/"}).Capabilities[0].Route.Path; route != "/companies/verify" {
		t.Errorf("with no base path: %s", route)
	}
}

func TestInexpressibleOperationsAreNamed(t *testing.T) {
	remote := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a reference was fetched") }))
	defer remote.Close()
	ref := "{$ref: '" + remote.URL + "/x.json#/Y'}"
	result := importYAML(t, "3.0.3", `
  /a/{x}: {get: {operationId: fine, responses: {'200': `+ref+`}}, trace: {operationId: traced}}
  /a/{y}: {get: {operationId: twin}}
  /b: {get: {operationId: bodied, requestBody: {required: true, content: {application/json: {}}}}}
  /c: {post: {operationId: remoteSchema, requestBody: {content: {application/json: {schema: {properties: {a: `+ref+`}}}}}}}
  /d: {get: {operationId: remoteParameter, parameters: [`+ref+`]}}
  /e: {post: {operationId: clash, parameters: [{name: n, in: query, required: true}], requestBody: {content: {application/json: {schema: {required: [n]}}}}}}
  /f: {get: {operationId: invalid, parameters: [{name: n, in: query, schema: {type: file}}]}}
  /g?action=x: {get: {operationId: queried}}
  /h: {get: {operationId: noted, parameters: [{name: X-Tenant, in: header, required: true}, {name: n, in: query, schema: {pattern: '(?!a)'}}]}}
  /j: {post: {operationId: misplaced, parameters: [{name: n, in: formData}]}}
  /i: `+ref, "")
	if got := ids(result); !slices.Equal(got, []string{"fine", "noted"}) {
		t.Errorf("imported %q", got)
	}
	remarks := slices.Concat(result.Skipped, result.Notes)
	for _, want := range []Remark{
		{"traced", "TRACE"}, {"twin", "overlaps GET /a/{x}"}, {"bodied", "needs a body"}, {"remoteSchema", "never fetched"},
		{"remoteParameter", "never fetched"}, {"clash", "shares its name"}, {"invalid", "not valid"}, {"queried", "query"},
		{`"/i"`, "never fetched"}, {"misplaced", "formData"}, {"noted", "X-Tenant"}, {"noted", "(?!a)"},
	} {
		if !slices.ContainsFunc(remarks, func(r Remark) bool {
			return strings.HasPrefix(r.Operation, want.Operation) && strings.Contains(r.Text, want.Text)
		}) {
			t.Errorf("no remark like %v in %v", want, remarks)
		}
	}
}

func TestNoCredentialIsImported(t *testing.T) {
	result := importYAML(t, "3.0.3", `
  /a:
    post:
      security: [{key: []}]
      parameters:
        - {name: k, in: query, schema: {default: SECRET}}
        - {name: access_token, in: query, schema: {default: SECRET}}
        - {name: q, in: query, example: SECRET, schema: {example: SECRET, default: kept}}
        - {name: Authorization, in: header, required: true, schema: {default: SECRET}}
      requestBody:
        content:
          application/json:
            schema:
              default: {pin: SECRET}
              properties:
                pin: {format: password, default: SECRET}
                clientSecret: {$ref: '#/components/schemas/Value'}
                login: {default: {password: SECRET}}
                other: {x-key: SECRET}`, `servers: [{url: 'https://me:SECRET@example.com/v1?key=SECRET'}]
components: {securitySchemes: {key: {type: apiKey, in: query, name: k}}, schemas: {Value: {default: SECRET}}}`)
	all := fmt.Sprint(string(result.Caddyfile(nil)), result.Notes)
	if strings.Contains(all, "SECRET") || !strings.Contains(all, "kept") || result.Secured != 1 {
		t.Errorf("%d secured in %s", result.Secured, all)
	}
}

func TestFilesBesideTheDocument(t *testing.T) {
	outer := t.TempDir()
	dir := filepath.Join(outer, "api")
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	write(t, dir, "near.yaml", "\ufeffWord: {type: string, maxLength: 7}")
	far := write(t, outer, "far.yaml", "Word: {type: string}")
	referring := func(target string) string {
		return write(t, dir, "api.yaml", document("3.0.3", "{/a: {get: {parameters: [{name: w, in: query, schema: {$ref: '"+target+"#/Word'}}]}}}", ""))
	}
	if input := mustImport(t, referring("./near.yaml"), Options{}).Capabilities[0].Input; !bytes.Contains(input, []byte(`"maxLength":7`)) {
		t.Errorf("the other file's schema is missing from %s", input)
	}
	write(t, dir, "back.json", `{"Word": {"$ref": "api.json#/components/schemas/Short"}}`)
	inJSON := write(t, dir, "api.json", `{"openapi": "3.0.3", "components": {"schemas": {"Short": {"maxLength": 3}}},
		"paths": {"/a": {"get": {"parameters": [{"name": "w", "in": "query", "schema": {"$ref": "back.json#/Word"}}]}}}}`)
	if input := mustImport(t, inJSON, Options{}).Capabilities[0].Input; !bytes.Contains(input, []byte(`"maxLength":3`)) {
		t.Errorf("the schema that the other file refers back to is missing from %s", input)
	}
	for _, target := range []string{"../far.yaml", far, "file://" + far} {
		if _, err := File(referring(target), Options{}); err == nil || !strings.Contains(err.Error(), "outside the document's folder") {
			t.Errorf("%s: %v", target, err)
		}
	}
}

func TestAnEscapedURLCostsOnlyItsOperation(t *testing.T) {
	result := importField(t, `{"$ref": "https:\/\/example.com\/x.json"}`, false)
	if len(result.Skipped) != 1 || !strings.Contains(result.Skipped[0].Text, "never fetched") {
		t.Errorf("skipped %v", result.Skipped)
	}
}

func TestUnusableFiles(t *testing.T) {
	for content, want := range map[string]string{
		"":                                "not an OpenAPI 3 document",
		`{"name": "package"}`:             "not an OpenAPI 3 document",
		`{"swagger": "1.2", "paths": {}}`: "Swagger 2.0",
		"{\"openapi\": \"3.0.3\", \"x\": \"caf\xe9\"}": "not UTF-8",
		"openapi: 3.0.3\npaths: [\n":                   "line",
		document("3.0.3", "{/a: {get: {parameters: [{$ref: '#/components/parameters/gone'}]}}}", "components: {parameters: {}}"): "gone",
	} {
		if _, err := File(write(t, t.TempDir(), "api.yaml", content), Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want an error with %q, got %v", content, want, err)
		}
	}
}
