package bearer

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

var kind = Kind[string]{Prefix: "agc_test_", Header: "Agent-Test"}

func TestAuthorizationIsSharedWithOtherSchemes(t *testing.T) {
	for _, c := range []struct {
		lines, kept []string
		token       string
	}{
		{[]string{"Bearer agc_test_1"}, nil, "agc_test_1"},
		{[]string{"bearer  agc_test_1 , Payment e30"}, []string{"Payment e30"}, "agc_test_1"},
		{[]string{`Digest a="1", b="2"`, "Bearer agc_test_1"}, []string{`Digest a="1", b="2"`}, "agc_test_1"},
		{[]string{"Bearer theirs"}, []string{"Bearer theirs"}, ""},
	} {
		header := http.Header{"Authorization": slices.Clone(c.lines)}
		token := kind.Find(pipeline.Wire{Header: header})
		if kind.Scrub(header); token != c.token || !slices.Equal(header["Authorization"], c.kept) {
			t.Errorf("%q: found %q and kept %q", c.lines, token, header["Authorization"])
		}
	}
}

func FuzzScrubLeavesNoToken(f *testing.F) {
	f.Add("Bearer agc_test_1, Basic eA==")
	f.Add(",agc_test_,,")
	f.Fuzz(func(t *testing.T, line string) {
		header := http.Header{"Authorization": {line}}
		kind.Scrub(header)
		if kept := strings.Join(header["Authorization"], "\n"); strings.Contains(kept, kind.Prefix) {
			t.Errorf("kept %q", kept)
		}
	})
}
