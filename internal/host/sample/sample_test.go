package sample

import (
	"regexp"
	"slices"
	"testing"
)

func TestSamplesMatchTheirPattern(t *testing.T) {
	for pattern, want := range map[string]string{
		`^/(hr|legal)/\d+$`:      "/legal/1",
		`^Bearer sk_[a-z]{3}$`:   "Bearer sk_aaa",
		`(?i)\.(x|z)$`:           ".Z",
		`^/files(/.*)?/private$`: "/files/private",
	} {
		samples := Regexp(pattern, "a1")
		if !slices.Contains(samples, want) {
			t.Errorf("%s gave %q, without %q", pattern, samples, want)
		}
		for _, text := range samples {
			if !regexp.MustCompile(pattern).MatchString(text) {
				t.Errorf("%s does not match %q", pattern, text)
			}
		}
	}
}
