package openapiimport

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// imported returns the tokens that Caddy's parser finds in blocks, when a site imports them.
func imported(t *testing.T, blocks []byte) []caddyfile.Token {
	t.Helper()
	dir := t.TempDir()
	write(t, dir, "blocks", string(blocks))
	sites, err := caddyfile.Parse(filepath.Join(dir, "Caddyfile"), []byte("site {\nagent_commerce {\nimport blocks ARGUMENT\n}\n}"))
	if err != nil || len(sites) != 1 || len(sites[0].Segments) != 1 {
		t.Fatalf("%v, in:\n%s", err, blocks)
	}
	tokens := sites[0].Segments[0]
	return tokens[2 : len(tokens)-1]
}

func FuzzTextStaysText(f *testing.F) {
	for _, seed := range []string{
		"{$PATH}", "{$UNSET:x\n}\nrespond 200}", "{env.HOME} {file./etc/hosts}", "{args[0]}", "{args[:]}", "{block}", "{blocks.a}", "{", "}",
		`say "hi"`, `ends in \`, `\" price free "`, "`code` and \\", `\{2\}`, "<<EOF\nx\nEOF", "# import *", `^\d{2,3}$`, "{{$PATH}}", strings.Repeat("{", 200),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || oneLine(text, 1000) == "" || len(text) > 400 {
			t.Skip()
		}
		input, err := json.Marshal(map[string]string{"description": text})
		if err != nil {
			t.Fatal(err)
		}
		c := Capability{ID: "c", Description: text, Route: route.MustParse("GET", "/"), Input: input}
		tokens := imported(t, Result{Capabilities: []Capability{c}}.Caddyfile(nil))
		if len(tokens) != 11 {
			t.Fatalf("%d tokens: %v", len(tokens), tokens)
		}

		var schema map[string]string
		if err := json.Unmarshal([]byte(tokens[9].Text), &schema); err != nil || schema["description"] != text {
			t.Errorf("the schema became %s (%v)", tokens[9].Text, err)
		}
		// A description has no way to keep a backslash before a brace, or a backtick along with a backslash.
		plain := strings.NewReplacer(`\`, "", "`", "'").Replace
		if plain(tokens[4].Text) != plain(oneLine(text, 1000)) {
			t.Errorf("the description became %s", tokens[4].Text)
		}
	})
}

func FuzzDocument(f *testing.F) {
	seed, err := os.ReadFile(sample)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(seed))
	f.Add(document("3.1.0", `{'/a/{$X}/}/{b}:c': {post: {parameters: [{name: '{$X}', in: query}], requestBody: {content: {'a/{$X}': {}, '*/*': null}}}}, /b: null}`, ""))
	f.Add(document("3.1.0", `{/a: {post: {requestBody: {content: {application/json: {schema: {allOf: [false, true], properties: {a: null}}}}}}}}`, ""))
	f.Fuzz(func(t *testing.T, content string) {
		result, err := File(write(t, t.TempDir(), "api.yaml", content), Options{})
		if err != nil || len(result.Capabilities) == 0 {
			return
		}
		blocks := 0
		for _, token := range imported(t, result.Caddyfile(nil)) {
			if token.Text == "{" && !token.Quoted() {
				blocks++
			}
		}
		if blocks != len(result.Capabilities) {
			t.Errorf("%d blocks for %d capabilities", blocks, len(result.Capabilities))
		}
	})
}
