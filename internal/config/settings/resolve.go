package settings

import (
	"fmt"
	"net/url"
	"strings"
	"unicode"

	"github.com/caddyserver/caddy/v2"
	"golang.org/x/net/http/httpguts"
)

// Resolve expands {env.X} and {file.X} in a setting's value. Its error names the setting and
// never shows the value.
func Resolve(setting, value string) (string, error) {
	resolved, err := caddy.NewReplacer().ReplaceOrErr(value, true, true)
	if err != nil {
		return "", fmt.Errorf("%s: %w; set the variable, or create the file, for the Caddy process", setting, err)
	}
	return strings.TrimSpace(strings.TrimPrefix(resolved, "\uFEFF")), nil
}

// ResolveToken is Resolve for a secret that will be sent in a header.
func ResolveToken(setting, value string) (string, error) {
	token, err := Resolve(setting, value)
	if err != nil {
		return "", err
	}
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > unicode.MaxASCII }) {
		return "", fmt.Errorf("%s: the value is empty, or holds spaces or non-ASCII characters; give the key alone", setting)
	}
	return token, nil
}

// ResolveURL is Resolve for the absolute http or https URL of a service.
func ResolveURL(setting, value string) (*url.URL, error) {
	resolved, err := Resolve(setting, value)
	if err != nil {
		return nil, err
	}
	u, err := url.Parse(resolved)
	if err == nil {
		u.Host, err = httpguts.PunycodeHostPort(u.Host)
	}
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, fmt.Errorf("%s: not a URL; write it in full, starting with https:// or http://", setting)
	}
	if u.Path == "" {
		u.Path = "/"
	}
	return u, nil
}
