// Package shorthand undoes the Caddyfile's expansion of {path}, {file} and the
// like, which reaches into every token, even one in backticks.
package shorthand

import (
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
)

// Whole shorthands come first, then the prefixes of the open-ended ones, each
// before any whose expansion is a prefix of its own.
const names = `host hostport port orig_method orig_uri orig_path orig_dir orig_file orig_query orig_?query
	method uri %uri path %path dir file query %query ?query remote remote_host remote_port scheme uuid
	tls_cipher tls_version tls_client_fingerprint tls_client_issuer tls_client_serial tls_client_subject
	tls_client_certificate_pem tls_client_certificate_der_base64 upstream_hostport client_ip
	header. cookie. labels. file. path. query. re. vars. rp. resp. err. file_match.`

var restorer = func() *strings.Replacer {
	expander := httpcaddyfile.NewShorthandReplacer()
	var pairs []string
	for name := range strings.FieldsSeq(names) {
		short := "{" + name + "}"
		segment := caddyfile.Segment{{Text: short}}
		expander.ApplyToSegment(&segment)
		long := segment[0].Text
		if strings.HasSuffix(name, ".") {
			short, long = strings.TrimSuffix(short, "}"), strings.TrimSuffix(long, "}")
		}
		pairs = append(pairs, long, short)
	}
	return strings.NewReplacer(pairs...)
}()

// Restore returns a token's text as it was written.
func Restore(text string) string { return restorer.Replace(text) }

var unescaper = strings.NewReplacer(`\{`, "{", `\$`, "$")

// Prose is Restore for names and descriptions, in which \{ and \$ keep a brace
// or a dollar sign from being read as a placeholder.
func Prose(text string) string { return unescaper.Replace(Restore(text)) }
