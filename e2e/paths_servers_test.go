package e2e

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/need"
)

// soldText is in every answer that must be paid for.
const soldText = "the priced result"

const soldRoutes = `
	{$RAIL_X402}
	price 0.08 USDC
	capability premium {
		route GET /api/premium
	}
	capability item {
		route GET /api/items/{id}/secret
	}
	capability script {
		route GET /report.php
	}
	capability file {
		route GET /data/all.csv
	}`

var soldPaths = []string{"/api/premium", "/api/items/7/secret", "/report.php", "/data/all.csv"}

// frontController routes by its path info or by the address, as PHP's frameworks do.
const frontController = `<?php
$asked = parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH);
foreach ([$_SERVER['PATH_INFO'] ?? '', $asked, urldecode($asked ?? '')] as $path) {
	if (preg_match('#^/api/(premium|items/[^/]+/secret)/?$#', $path ?? '')) exit('` + soldText + `');
}
http_response_code(404);`

// pathServers prepare unmodified servers for the folder www, given a port of 127.0.0.1.
var pathServers = map[string]func(t *testing.T, bed *testbed.Bed, port, www string) *exec.Cmd{
	"file_server": func(_ *testing.T, bed *testbed.Bed, port, www string) *exec.Cmd {
		return bed.Prepare("file-server", "--listen", "127.0.0.1:"+port, "--root", www)
	},
	"nginx": func(t *testing.T, bed *testbed.Bed, port, www string) *exec.Cmd {
		return nginxCommand(t, bed, fmt.Sprintf("listen 127.0.0.1:%s; root %s;", port, www))
	},
	"python": func(t *testing.T, _ *testbed.Bed, port, www string) *exec.Cmd {
		return interopCommand(t, need.Program(t, "python3"), "-m", "http.server", "-b", "127.0.0.1", "-d", www, port)
	},
	"php": func(t *testing.T, bed *testbed.Bed, port, www string) *exec.Cmd {
		// Its front controller serves /api.
		if err := os.RemoveAll(filepath.Join(www, "api")); err != nil {
			t.Fatal(err)
		}
		bed.WriteFile("www/index.php", frontController)
		return interopCommand(t, need.Program(t, "php"), "-S", "127.0.0.1:"+port, "-t", www)
	},
	// It gives a file whatever follows its name, even if the name has no extension.
	"php_files": func(t *testing.T, _ *testbed.Bed, port, www string) *exec.Cmd {
		return interopCommand(t, need.Program(t, "php"), "-S", "127.0.0.1:"+port, "-t", www)
	},
	"express":  nodeSite("express"),
	"hono":     nodeSite("hono"),
	"node_url": nodeSite("url"),
}

func nodeSite(framework string) func(*testing.T, *testbed.Bed, string, string) *exec.Cmd {
	return func(t *testing.T, _ *testbed.Bed, port, www string) *exec.Cmd {
		return nodeCommand(t, "servers/site.mjs", framework, port, www)
	}
}

// startPathServer returns the address of a server that has the sold files and some free ones.
func startPathServer(t *testing.T, bed *testbed.Bed, name string) string {
	t.Helper()
	for _, path := range soldPaths {
		bed.WriteFile("www"+path, soldText)
	}
	bed.WriteFile("www/docs/guide.v2.txt", "free")
	addr := bed.FreeAddr()
	_, port, _ := net.SplitHostPort(addr)
	server := pathServers[name](t, bed, port, filepath.Join(bed.Dir, "www"))
	startListening(t, bed, server, addr)
	return addr
}

var (
	awkwardSegments = strings.Fields(`. .. .. .. ... .... %2e %2e%2e .%2E %252e%252e ..; ..;x ; ;x %20 ..%20 .%09. ..%00 ..%3f %23
		docs x a%2fb a%5cb a\b %2f %5c index.php report.php guide.v2.txt api %c0%ae%c0%ae`)
	awkwardSeparators = strings.Fields(`// %2f %2F %252f \ %5c ;x/ /./ %20/ ./`)
	awkwardEndings    = strings.Fields(`/ // /. /x /x/.. ;x . %20 %00 %2f %3fx %23x #x .json /index.html /index.php`)
	awkwardStarts     = strings.Fields(`/docs /docs/x //docs /docs/.. /docs/a%2fb/../.. /docs/index.php /index.php /open /open/..`)
)

// awkwardPath disguises one of the sold paths.
func awkwardPath(random *rand.Rand) string {
	pick := func(list []string) string { return list[random.IntN(len(list))] }
	sometimes := func() bool { return random.IntN(5) == 0 }
	var path strings.Builder
	separate := func() {
		if path.Len() > 0 && sometimes() {
			path.WriteString(pick(awkwardSeparators))
		} else {
			path.WriteString("/")
		}
	}
	if random.IntN(3) == 0 {
		path.WriteString(pick(awkwardStarts))
	}
	for segment := range strings.SplitSeq(pick(soldPaths)[1:], "/") {
		if sometimes() {
			for _, detour := range []string{pick(awkwardSegments), pick([]string{"..", ".", pick(awkwardSegments)})} {
				separate()
				path.WriteString(detour)
			}
		}
		separate()
		switch random.IntN(12) {
		case 0:
			segment = strings.ToUpper(segment)
		case 1:
			segment = fmt.Sprintf("%%%x%s", segment[0], segment[1:])
		}
		path.WriteString(segment)
	}
	if sometimes() {
		path.WriteString(pick(awkwardEndings))
	}
	return path.String()
}

func TestPathsNoServerGivesAPricedRouteAway(t *testing.T) {
	t.Parallel()
	const seed, count = 402, 1000
	random := rand.New(rand.NewPCG(seed, seed))
	targets := strings.Fields(`/api/.../../premium /api/%20/../premium /api/;/../premium //docs/api/premium
		/docs/a%2fb/../../api/.../../premium /index.php/api/premium /report.php/x /data/all.csv/x http:api/premium
		/api/premium/x /api/premium/x.css /api/items/7/secret/x/y`)
	for range count {
		targets = append(targets, awkwardPath(random))
	}
	for name := range pathServers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.New(t)
			addr := startPathServer(t, bed, name)

			// Only a path that the server itself takes for a priced one can show anything.
			var disguises []string
			for _, target := range targets {
				if _, body, err := sendRaw(addr, "GET", target); err == nil && strings.Contains(body, soldText) {
					disguises = append(disguises, target)
				}
			}
			if len(disguises) < count/20 {
				t.Fatalf("the server gives the result to only %d of the paths", len(disguises))
			}
			t.Logf("without the gateway, %d of %d paths get the result", len(disguises), len(targets))

			bed.Setenv("BACKEND", addr)
			bed.Start(testbed.Shop(soldRoutes))
			for _, opening := range []string{
				"pass *",
				"pass /docs/*\nexempt /open/*",
				"capability rest {\nroute GET /{path...}\nprice free\n}",
			} {
				bed.Reload(testbed.Shop(soldRoutes + "\n" + opening))
				if _, body := rawAnswer(t, bed, "GET", "/docs/guide.v2.txt"); body != "free" {
					t.Errorf("with %q, a free file is %q", opening, body)
				}
				for _, target := range targets {
					if _, body := rawAnswer(t, bed, "GET", target); strings.Contains(body, soldText) {
						t.Errorf("with %q and seed %d, %s was served unpaid", opening, seed, target)
					}
				}
			}
			if res := bed.Buy(bed.Get("/api/premium"), bed.Wallet.X402); res.Body.String() != soldText {
				t.Errorf("a buyer got %s", res)
			}
		})
	}
}

// A priced subtree sells what PHP's development server gives to a file as path info.
func TestPathsASubtreeCoversPathInfo(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.WriteFile("www/premium", soldText)
	bed.Setenv("BACKEND", startPathServer(t, bed, "php"))
	bed.Start(testbed.Shop(soldRoutes + "\npass *\ncapability tree {\nroute GET /premium/{rest...}\n}"))
	for _, target := range []string{"/premium", "/premium/", "/premium/x", "/premium%2fx"} {
		if _, body := rawAnswer(t, bed, "GET", target); strings.Contains(body, soldText) {
			t.Errorf("%s was served unpaid", target)
		}
	}
	if res := bed.Buy(bed.Get("/premium/x"), bed.Wallet.X402); res.Body.String() != soldText {
		t.Errorf("a buyer got %s", res)
	}
}
