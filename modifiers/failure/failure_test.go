package failure

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func parse(rule string) (*Modifier, error) {
	m := new(Modifier)
	if err := m.UnmarshalCaddyfile(caddyfile.NewTestDispenser("failure {\n" + rule + "\n}")); err != nil {
		return nil, err
	}
	return m, m.Modify(nil, new(pipeline.Capability))
}

func TestBodyRules(t *testing.T) {
	for _, c := range []struct {
		rule           string
		failed, passed []string
	}{
		{
			rule: "graphql",
			failed: []string{
				`{"errors":[{}]}`, ` { "data" : null , "errors" : [ {} ] } `, `{"errors":[{}],"data":{"a":null}}`,
				`[{"errors":[{}]},{"errors":[{}]}]`, "\uFEFF" + `{"errors":[{}]}`,
			},
			passed: []string{
				``, `[]`, `not JSON`, `{"data":null}`, `{"errors":[]}`, `{"errors":[{}],"data":{"a":null,"b":false}}`,
				`{"data":{"errors":[{}]}}`, `[{"errors":[{}]},{"data":{"a":1}}]`,
			},
		},
		{
			rule:   "body /error",
			failed: []string{`{"error":"no"}`, `{"error":true}`, `{"error":-1}`, `{"a":[1],"error":{"code":0}}`},
			passed: []string{`{}`, `{"error":null}`, `{"error":false}`, `{"error":0.0}`, `{"error":""}`, `{"error":{ }}`},
		},
		{
			rule:   "body /a~1b/1/ok false no",
			failed: []string{`{"a/b":[1,{"ok":false}]}`, `{"a/b":[1,{"ok":"n\u006f"}]}`},
			passed: []string{`{"a/b":[{"ok":false}]}`, `{"a/b":[1,{"ok":true}]}`},
		},
	} {
		m, err := parse(c.rule)
		if err != nil {
			t.Fatal(err)
		}
		for want, bodies := range map[bool][]string{true: c.failed, false: c.passed} {
			for _, body := range bodies {
				if got := m.Failed(&pipeline.Result{Status: http.StatusOK, Body: []byte(body)}); got != want {
					t.Errorf("%s: %s: failed is %t", c.rule, body, got)
				}
			}
		}
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	for rule, want := range map[string]string{
		"": "no rule", "body error": "JSON pointer", "header a:b": "name a header", "body": "write:", "status 200": "status",
	} {
		if _, err := parse(rule); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want an error with %q, got %v", rule, want, err)
		}
	}
}

func FuzzFind(f *testing.F) {
	f.Add([]byte(`{"a":[1, {"b" : "c"} ]}`), "/a/1/b")
	f.Add([]byte(`[{"errors":[1],"data":{"a":`), "/0")
	f.Fuzz(func(t *testing.T, body []byte, pointer string) {
		failedGraphQL(body)
		if found := find(body, jsontext.Pointer(pointer)); json.Valid(body) && found != nil && !json.Valid(found) {
			t.Errorf("found %q", found)
		}
	})
}
