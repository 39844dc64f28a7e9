package settings

import "testing"

func TestAnInternationalHostIsSpelledForDNS(t *testing.T) {
	if u, err := ResolveURL("webhook", "https://bücher.example:8443/orders"); err != nil || u.Host != "xn--bcher-kva.example:8443" {
		t.Error(u, err)
	}
}
