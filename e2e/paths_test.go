package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// sendRaw sends a request line as written, which an HTTP client would tidy.
func sendRaw(addr, method, target string) (status int, body string, err error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return 0, "", err
	}
	defer conn.Close()
	fmt.Fprintf(conn, "%s %s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n", method, target, addr)
	res, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: method})
	if err != nil {
		return 0, "", err
	}
	defer res.Body.Close()
	content, err := io.ReadAll(res.Body)
	return res.StatusCode, string(content), err
}

// rawAnswer is sendRaw to the gateway.
func rawAnswer(t *testing.T, bed *testbed.Bed, method, target string) (status int, body string) {
	t.Helper()
	status, body, err := sendRaw(strings.TrimPrefix(bed.URL, "http://"), method, target)
	if err != nil {
		t.Fatalf("%s %s: %v", method, target, err)
	}
	return status, body
}

func TestPathsThatServersReadDifferentlyGet400(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(soldRoutes))
	for _, opening := range []string{"pass *", "exempt *"} {
		bed.Reload(testbed.Shop(soldRoutes + "\n" + opening))
		for target, cause := range map[string]string{
			"/api/.../../premium":                  "dot segment",
			"/api/%20/../premium":                  "dot segment",
			"/api/;/../premium":                    "dot segment",
			"/docs/a%2fb/../../api/.../../premium": "dot segment",
			"/docs/%252e%252e/x":                   "dot segment",
			"//docs/api/premium":                   "two slashes",
			`/\docs/api/premium`:                   "two slashes",
			"/docs/a%00":                           "control character",
			"/docs/%252525252e":                    "too many times",
			"/api%2fpremium":                       "escaped slash",
			"/api/items/a%252fb%2fsecret":          "escaped slash",
			"/api//premium":                        "empty segment",
			"/index.php/api/premium":               "a file or a script",
			"/report.php/x":                        "a file or a script",
			"/docs" + strings.Repeat("%2Fa", 129):  "more than 128",
			"/a.php/b.php/c":                       "two scripts",
			"http:api/premium":                     "start with a slash",
		} {
			if status, body := rawAnswer(t, bed, "GET", target); status != http.StatusBadRequest || !strings.Contains(body, cause) {
				t.Errorf("with %s, %s got %d %s, want 400 for %q", opening, target, status, body, cause)
			}
		}
	}
	bed.ExpectTotals(0, 0)
}

func TestPathsOfOrdinaryTrafficArriveAsSent(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(soldRoutes))
	for _, opening := range []string{"pass *", "exempt *"} {
		bed.Reload(testbed.Shop(soldRoutes + "\n" + opening))
		for _, target := range strings.Fields(`/ /docs/ /docs/a//b /docs/a%2Fb /npm/@scope%2fname /api/items/a%2Fb/public /api/items/
			/fetch/https%3A%2F%2Fexample.com%2Fa /users/CORP%5Cbob /docs/jquery.min.js /.well-known/security.txt /docs/a..b
			/compare/v1...v2 /docs/wait... /docs/.env.example /cars;color=red/doors;n=4 /docs/;jsessionid=1 /tags/%23go/posts
			/docs/100%25 /docs/caf%C3%A9 /docs/caf%E9 /docs/a%20b /index.php /index.php/blog/1 /other.php/x
			/api/premiums /docs/api/premium /docs?next=/../api//premium`) {
			if status, body := rawAnswer(t, bed, "GET", target); status != http.StatusOK {
				t.Errorf("with %s, %s got %d %s", opening, target, status, body)
			} else if got := bed.Backend.Last().URL.RequestURI(); got != target {
				t.Errorf("with %s, %s arrived as %s", opening, target, got)
			}
		}
	}
	// The customer is exempt on the very route that these name as they are written.
	for _, method := range []string{"GET", "DELETE"} {
		for _, target := range []string{"/api/items/a%2Fb/secret", "/api/items/acme.com/secret"} {
			if status, body := rawAnswer(t, bed, method, target); status != http.StatusOK {
				t.Errorf("an exempt %s %s got %d %s", method, target, status, body)
			}
		}
	}
}

func TestPathsBeneathAPricedRouteMustBeNamed(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(soldRoutes))
	free := func(id, path string) string {
		return fmt.Sprintf("capability %s {\nroute GET %s\nprice free\n}\n", id, path)
	}
	for _, c := range []struct{ opening, open, closed string }{
		{"pass *", "/api/premiums/x", "/api/premium/x /API/premium;a/x /api/premium%2Fx /index.php/api/premium/x"},
		{"pass /api/* /*.css", "/api/x /a.css", "/api/premium/x /api/premium/x.css"},
		{"pass * /api/premium/reviews", "/x /api/premium/reviews", "/api/premium/x /api/premium/reviews/x"},
		{"pass /api/* /api/items/*/secret/*", "/api/items/7/secret/x", "/api/premium/x"},
		{"pass /api/premium/*\ncapability deep {\nroute GET /api/premium/a/b\n}", "/api/premium/a/c", "/api/premium/a/b/x"},
		{"pass *\ncapability home {\nroute GET /\n}", "/docs/a", "/api/premium/x"},
		{free("rest", "/{path...}") + free("reviews", "/api/premium/reviews/{id}"), "/x /api/premium/reviews/1", "/api/premium/x"},
		{"capability cheap {\nroute GET /api/{name}/logo\nexempt *\n}", "/api/basic/logo", "/api/premium/logo"},
		{free("logo", "/api/{name}/logo"), "/api/basic/logo", "/api/premium/logo"},
		{"capability rest {\nroute GET /api/{path...}\nexempt *\n}", "/api/basic/x", "/api/premium/x"},
		{"capability repo {\nroute GET /repos/{id%2F}\nexempt *\n}", "/repos/a%2Fb", "/repos/a/b"},
	} {
		bed.Reload(testbed.Shop(soldRoutes + "\n" + c.opening))
		for target := range strings.FieldsSeq(c.open) {
			if status, body := rawAnswer(t, bed, "GET", target); status != http.StatusOK {
				t.Errorf("with %q, %s got %d %s", c.opening, target, status, body)
			}
		}
		for target := range strings.FieldsSeq(c.closed) {
			for _, method := range []string{"GET", "POST"} {
				if status, _ := rawAnswer(t, bed, method, target); status < http.StatusBadRequest {
					t.Errorf("with %q, %s %s got %d", c.opening, method, target, status)
				}
			}
		}
	}
	bed.Reload(testbed.Shop(soldRoutes + "\npass *"))
	if _, body := rawAnswer(t, bed, "GET", "/api/items/7/secret/x"); !strings.Contains(body, "pass /api/items/*/secret/*") {
		t.Errorf("the refusal has no remedy: %s", body)
	}
}

func TestPathsOneCapabilitysExemptOpensNoOther(t *testing.T) {
	bed := x402Shop(t, "capability any {\nroute GET /api/{name}\nexempt *\n}\ncapability premium {\nroute GET /api/premium\n}")
	for _, target := range []string{"/api/premium", "/api/premium.json", "/api/Premium", "/api/premium;x"} {
		if status, _ := rawAnswer(t, bed, "GET", target); status < http.StatusBadRequest {
			t.Errorf("%s got %d", target, status)
		}
	}
	bed.Expect(bed.Send(bed.Get("/api/basic")), http.StatusOK, "")
	bed.ExpectTotals(1, 0)
}

func TestPathsErrorRoutesMayNotLeadToTheBackend(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	const refused = "handle_errors sends GET"
	for lines, refusal := range map[string]string{
		"GATEWAY(); API; handle_errors {; API; }":                                                 refused,
		"GATEWAY(backend_header X-Key secret); API; handle_errors 401 5xx {; API; }":              refused,
		"GATEWAY(); API; handle_errors {; handle /docs/* {; API; }; }":                            refused,
		"GATEWAY(); API; handle_errors {; rewrite * /errors{path}; API; }":                        refused,
		"root /www; GATEWAY(); file_server; handle_errors 404 {; file_server; }":                  refused,
		"GATEWAY(); php_fastcgi :2; handle_errors {; rewrite * /error; php_fastcgi :2; }":         refused,
		"GATEWAY(); API; handle_errors {; respond {err.status_code}; }":                           "",
		"GATEWAY(); API; handle_errors {; WEB; }":                                                 "",
		"GATEWAY(); API; handle_errors {; rewrite * /errors/{err.status_code}; API; }":            "",
		"root /www; GATEWAY(); file_server; handle_errors {; rewrite * /404.html; file_server; }": "",
		"root /www; GATEWAY(); file_server; handle_errors {; root /errors; file_server; }":        "",
	} {
		expectPlacement(t, bed, lines, refusal)
	}
	neighbours := placedSite("http://staff.example.com:8402", "API; handle_errors {; API; }") +
		placedSite("http://api.example.com:8402", "GATEWAY(); API")
	if out := bed.Validate(neighbours); out.Exit != 0 {
		t.Errorf("beside another site's handle_errors: %s", out)
	}
}
