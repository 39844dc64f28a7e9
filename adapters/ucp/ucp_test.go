package ucp

import (
	"crypto"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dunglas/httpsfv"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// These addresses are only judged. None is dialled.
func TestOnlyPublicAddressesAreAdmitted(t *testing.T) {
	const public = "1.2.3.4 100.128.0.1 172.32.0.1 223.255.255.254 2600::1 ::ffff:1.2.3.4"
	const special = `0.0.0.0 10.0.0.1 100.100.100.200 169.254.169.254 168.63.129.16 172.16.0.1 192.0.0.192 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255
		:: ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1 2001:db8::1 fd00:ec2::254 fe80::1%eth0 2001:db8::1%eth0 ff02::1`
	const loopback = "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1"
	for _, allowLoopback := range []bool{false, true} {
		for addresses, want := range map[string]bool{public: true, special: false, loopback: allowLoopback} {
			for text := range strings.FieldsSeq(addresses) {
				if err := newFetcher(allowLoopback).admit(netip.AddrPortFrom(netip.MustParseAddr(text), 443).String()); (err == nil) != want {
					t.Errorf("%s with allow_loopback %t: %v", text, allowLoopback, err)
				}
			}
		}
	}
	for _, text := range []string{"http://agent.example/p", "https://me:secret@agent.example/p", "file:///p", "/p", "https://agent.example/" + strings.Repeat("p", maxURLLength)} {
		if newFetcher(true).checkURL(text) == nil {
			t.Errorf("%.40s passes as a profile's URL", text)
		}
	}
}

// Going past checkURL stands for a public name that resolves to this machine.
func TestTheDialerJudgesTheAddress(t *testing.T) {
	var reached atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Add(1) }))
	defer server.Close()
	for _, allowLoopback := range []bool{false, true} {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
		res, err := newFetcher(allowLoopback).transport.RoundTrip(req)
		if err == nil {
			_ = res.Body.Close()
		}
		if errors.Is(err, errAddress) == allowLoopback || (reached.Load() == 1) != allowLoopback {
			t.Errorf("with allow_loopback %t: %d requests, %v", allowLoopback, reached.Load(), err)
		}
	}
}

func TestStrangersAreRationedInBoundedMemory(t *testing.T) {
	a := new(Adapter)
	for network, op := range operations {
		refused := 0
		for i := range 2 * strangerBurst {
			who := new(agent)
			who.call.Caller = &pipeline.Caller{IP: "2001:db8:ffff:" + strconv.Itoa(network) + "00::" + strconv.Itoa(i)}
			if a.rationStranger(who, op) != nil {
				refused++
			}
		}
		if (refused == 0) != (op.method == http.MethodGet) || 2*strangerBurst-refused < strangerBurst/startCost {
			t.Errorf("%d of one network's %d calls of %s were refused", refused, 2*strangerBurst, op.tool)
		}
	}
	for i := range 2 * cacheSize {
		if a.ration(&pipeline.Caller{IP: "2001:db8:" + strconv.Itoa(i+1) + "::1"}, startCost) != nil {
			t.Fatal("another network was refused")
		}
	}
	if len(a.strangers.entries) > cacheSize {
		t.Errorf("%d addresses are remembered", len(a.strangers.entries))
	}
}

func TestProfilesAreKeptSmall(t *testing.T) {
	long := strings.Repeat("A", 100_000)
	p, problem := parseProfile([]byte(`{"ucp":{"version":"` + version + `"},"keys":[{"kid":"` + long + `"},{"kid":"big","kty":"oct","k":"` + long + `"}]}`))
	if problem != nil {
		t.Fatal(problem)
	}
	if len(p.keys) != 1 || p.keys["big"] != nil {
		t.Errorf("%d keys are kept, and the big one as %T", len(p.keys), p.keys["big"])
	}
}

// The known answer of RFC 9421, B.2.6.
func TestSignatureBase(t *testing.T) {
	key, _ := base64.RawURLEncoding.DecodeString("JrQLj5P_89iXES9-vFgrIy29clF9CC_oPPsw3c5D0bs")
	signature, _ := base64.StdEncoding.DecodeString("wqcAqbmYJ2ji2glfAMaRy4gruYYnx2nEFN2HN6jrnDnQCK1u02Gb04v9EDgwUPiu4A0w6vuQv5lIp5WPpBKRCw==")
	inputs, _ := httpsfv.UnmarshalList([]string{`("date" "@method" "@path" "@authority" "content-type" "content-length");created=1618884473;keyid="test-key-ed25519"`})
	target, _ := url.Parse("https://Example.com:443/foo?param=Value&Pet=dog")
	header := http.Header{"Date": {"Tue, 20 Apr 2021 02:07:55 GMT"}, "Content-Type": {"application/json"}, "Content-Length": {"18"}}
	base, err := signableRequest(http.MethodPost, target, header, nil).base(inputs[0].(httpsfv.InnerList))
	if valid, _ := signedBy(ed25519.PublicKey(key), base, signature); !valid {
		t.Errorf("the signature does not match %q: %v", base, err)
	}
}

func FuzzVerify(f *testing.F) {
	f.Add(`a=("@method" "@authority" "@path" "signature-agent";key="a");keyid="k"`, "a=:AAAA:", `a="x"`)
	f.Add(`a=("@method" "@authority" "@path" "signature-agent" :AA==: 1);keyid="k";created=1;expires=?0, b`, "a=:AAAA:, b=1", `(`)
	key, _, _ := ed25519.GenerateKey(nil)
	f.Fuzz(func(t *testing.T, input, signature, agent string) {
		header := http.Header{"Signature-Input": {input}, "Signature": {signature}, "Signature-Agent": {agent}}
		if signableRequest(http.MethodGet, &url.URL{Host: "shop.example"}, header, nil).verify(map[string]crypto.PublicKey{"k": key}, time.Now()) == nil {
			t.Error("a signature passed without its key")
		}
	})
}

func FuzzParseProfile(f *testing.F) {
	f.Add(`{"ucp":{"version":"2026-08-25","capabilities":{"dev.ucp.shopping.discount":[{"version":"2026-08-25"}]}},"keys":[{"kid":"a","kty":"EC"},1]}`)
	f.Fuzz(func(t *testing.T, text string) {
		if p, _ := parseProfile([]byte(text)); p != nil && p.has(discountCapability) && !p.has(checkoutCapability) {
			t.Error("an extension outlived its parent")
		}
	})
}
