package owner

import (
	"net/http"
	"slices"
	"strings"
)

// routingCookies begin the names of the cookies that load balancers and CDNs set for
// themselves. They name no user, and some change with every answer.
var routingCookies = []string{
	"AWSALB", "AWSELB", // Amazon
	"GCLB", "GCILB", // Google
	"ARRAffinity", "ApplicationGatewayAffinity", "ASLBSA", // Azure
	"__cf", "_cfuvid", "cf_clearance", // Cloudflare
	"BIGipServer", "INGRESSCOOKIE", "SERVERID",
}

// caddyCookie is the default name for Caddy's "lb_policy cookie".
const caddyCookie = "lb"

// cookieDigests has a digest for each cookie that may name a user. It does not use
// net/http's parser, which drops cookies that a backend would accept.
func cookieDigests(header http.Header) []string {
	var digests []string
	for _, line := range header["Cookie"] {
		for cookie := range strings.SplitSeq(line, ";") {
			cookie = strings.TrimSpace(cookie)
			if cookie != "" && !isForRouting(cookie) {
				digests = append(digests, digest(cookie))
			}
		}
	}
	return digests
}

func isForRouting(cookie string) bool {
	name, _, _ := strings.Cut(cookie, "=")
	return name == caddyCookie || slices.ContainsFunc(routingCookies, func(prefix string) bool {
		return strings.HasPrefix(name, prefix)
	})
}
