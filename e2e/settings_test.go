package e2e

import (
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

func TestSettingsFromFilesSavedOnWindows(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.WriteFile("key", "\uFEFFBearer secret\r\n\r\n")
	bed.WriteFile("url", "\uFEFFhttps://api.example.com \r\n")
	bed.Start(testbed.Shop(`{$RAIL_X402}
		public_url {file.{$DIR}/url}
		backend_header Authorization {file.{$DIR}/key}
		capability a {
			route GET /a
			price 0.08 USDC
		}`))
	if url := bed.Send(bed.Get("/a")).Decoded("Payment-Required").Get("resource.url"); url != "https://api.example.com/a" {
		t.Errorf("the challenge is for %q", url)
	}
	bed.Expect(bed.Buy(bed.Get("/a"), bed.Wallet.X402), 200, "")
	if key := bed.Backend.Requests()[0].Header.Get("Authorization"); key != "Bearer secret" {
		t.Errorf("the backend got the key %q", key)
	}
}

func TestSettingsThatWouldDoNothingAreRefused(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	for lines, want := range map[string]string{
		"backend_header X-Key a\nbackend_header x-key b": "X-Key is set twice",
		"telemetry": "unknown setting",
	} {
		if out := bed.Validate(testbed.Shop(lines)); out.Exit == 0 || !strings.Contains(out.String(), want) {
			t.Errorf("%s: %s", lines, out)
		}
	}
}
