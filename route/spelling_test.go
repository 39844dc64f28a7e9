package route

import (
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"
)

func TestSpellings(t *testing.T) {
	for _, c := range []struct{ route, spellings, others string }{
		{"/api/premium", "/API/premium/ /api//premium /api%2Fpremium /api;a%2Fb/premium.json /api/premium.json%2F /api/premium%3Fx/y " +
			"/index.php/api/premium /public/index.php/api/premium /api/index.php/premium /api/premium/index.php",
			"/api /api/premium/x /x/api/premium /api/premium/x.php /api/premiums"},
		{"/items/{id}/secret", "/items/a%2Fb/secret /items/a%5Cb%2Fsecret /items/%2F/secret", "/items/a%2Fb /items/a/b/secret"},
		{"/items/{id}", "/items/7/ /items/a.php/x", "/items/ /items/acme.com/logo"},
		{"/report.php", "/report.php/x/y /report.php;x", "/report.phpx /other.php"},
		{"/index.php/api/premium", "/api/premium", "/index.php /index.php/api"},
		{"/", "/ /index.html /;x", "/about.php /about.php/"},
	} {
		var s Spellings[bool]
		s.Add(MustParse("GET", c.route), true)
		for _, p := range strings.Fields(c.spellings) {
			if s.Readings(p) == nil {
				t.Errorf("%s is not taken for %s", p, c.route)
			}
		}
		for _, p := range strings.Fields(c.others) {
			if s.Readings(p) != nil || Check(p) != nil {
				t.Errorf("%s is kept out by %s", p, c.route)
			}
		}
	}
}

var matrixParameters = regexp.MustCompile(`;[^/]*`)

// serverSteps are things that servers do to a path before they route it.
var serverSteps = []func(string) string{
	func(p string) string {
		if decoded, err := url.PathUnescape(p); err == nil {
			return decoded
		}
		return p
	},
	path.Clean,
	strings.ToLower,
	func(p string) string { return strings.ReplaceAll(p, `\`, "/") },
	func(p string) string { return matrixParameters.ReplaceAllString(p, "") },
	func(p string) string { return strings.TrimSuffix(p, "/") },
	func(p string) string {
		before, _, _ := strings.Cut(p, "?")
		return before
	},
	func(p string) string {
		if _, pathInfo, found := strings.Cut(p, "/index.php/"); found {
			return "/" + pathInfo
		}
		return p
	},
}

// A path that is forwarded matches no closed route, whichever steps a server takes and in whichever order.
func FuzzAForwardedPathReachesNoClosedRoute(f *testing.F) {
	f.Add("/v1/{id}/x", "/v1/7/x", []byte{})
	f.Add("/files/{p...}", "/Files/a/../b", []byte{2, 1})
	f.Add("/api/premium", "/api/.../../premium", []byte{1})
	f.Add("/api/premium", "/index.php/api;v=1%2f/premium", []byte{7, 4})
	f.Add("/v1/{id}/x", "/v1/a%252fb%2fx", []byte{0})
	f.Fuzz(func(t *testing.T, pattern, sent string, steps []byte) {
		r, err := Parse("GET", pattern)
		if err != nil || len(steps) > 3 {
			return
		}
		var table Table[bool]
		var spellings Spellings[bool]
		spellings.Add(r, true)
		if err := table.Add(r, true); err != nil {
			t.Fatal(err)
		}
		if spellings.Readings(sent) != nil || Check(sent) != nil {
			return
		}
		read := sent
		for _, step := range steps {
			read = serverSteps[int(step)%len(serverSteps)](read)
		}
		if _, _, matched := table.Match("GET", read); matched {
			t.Errorf("%q would be forwarded, and a server reads it as %q, which %s matches", sent, read, pattern)
		}
	})
}
