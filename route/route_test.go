package route

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheMostSpecificRouteWins(t *testing.T) {
	var table Table[string]
	for _, text := range []string{"GET /", "GET /a/b", "GET /a/{x}", "POST /a/{y}", "GET /a/{x}/c", "GET /a/{rest...}", "* /any", "GET /m:run"} {
		var r Route
		if err := r.UnmarshalText([]byte(text)); err != nil {
			t.Fatal(err)
		}
		if err := table.Add(r, text); err != nil {
			t.Fatal(err)
		}
	}
	for request, want := range map[string]string{
		"GET /": "GET / map[]", "GET /a/b": "GET /a/b map[]", "GET /a/%62": "GET /a/b map[]", "POST /a/b": "POST /a/{y} map[y:b]",
		"GET /a/b/c": "GET /a/{x}/c map[x:b]", "GET /a/x%20y": "GET /a/{x} map[x:x y]", "GET /a/b/d/": "GET /a/{rest...} map[rest:b/d/]",
		"GET /a/": "GET /a/{rest...} map[rest:]", "PUT /any": "* /any map[]", "GET /m%3Arun": "GET /m:run map[]",
		"GET /a": " map[]", "PUT /a/b": " map[]", "GET /A/b": " map[]", "GET *": " map[]",
	} {
		method, path, _ := strings.Cut(request, " ")
		if value, parameters, _ := table.Match(method, path); fmt.Sprint(value, " ", parameters) != want {
			t.Errorf("%s matched %s %v, want %s", request, value, parameters, want)
		}
	}
	if table.Add(MustParse("GET", "/a/{other}"), "") == nil {
		t.Error("two routes of one shape were accepted")
	}
}

func TestExpandRefusesAWayOut(t *testing.T) {
	one, tree := MustParse("GET", "/a/{x}"), MustParse("GET", "/a/{x...}")
	expand := func(r Route, value string) string {
		path, _ := r.Expand(func(string) string { return value })
		return path
	}
	for _, value := range []string{".", "..", "..;x", ".. ", "%2e%2e", "%252e%252e", `a\b`, "a%2Fb", "a\x00", "../b", "a//b", "/a"} {
		if path := expand(one, value) + expand(tree, value); path != "" {
			t.Errorf("%q expanded to %s", value, path)
		}
	}
	if got := expand(one, "100% é?#:v1.2") + " " + expand(tree, "b/c d/"); got != "/a/100%25%20%C3%A9%3F%23:v1.2 /a/b/c%20d/" {
		t.Errorf("got %s", got)
	}
}
