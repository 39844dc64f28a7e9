package route

import (
	"net/url"
	"testing"
)

func TestEscapedSlashesStayEscaped(t *testing.T) {
	one := MustParse("GET", "/a/{x%2F}/b")
	for value, want := range map[string]string{
		"team/app": "/a/team%2Fapp/b", "app": "/a/app/b",
		"": "", "/a": "", "a/": "", "a//b": "", "a/../b": "", "a/%2e": "", `a\b`: "", "a%2Fb": "", "a/;x": "",
	} {
		if got, _ := one.Expand(func(string) string { return value }); got != want {
			t.Errorf("%q expanded to %q, want %q", value, got, want)
		}
	}

	tree := MustParse("GET", "/a/{x...}")
	for sent, want := range map[string]string{
		"team%2fapp/issues": "/a/team%2Fapp/issues", "team/app/": "/a/team/app/",
		"a%2F..": "", "a%2F%2Fb": "", "a%252Fb": "", "a%2F": "",
	} {
		value, _ := url.PathUnescape(sent)
		if got, _ := tree.ExpandAsSent(func(string) string { return value }, tree.Subtree("/a/"+sent)); got != want {
			t.Errorf("%q expanded to %q, want %q", sent, got, want)
		}
	}
}
