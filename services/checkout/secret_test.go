package checkout

import (
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

func TestASecretsLeastLengthDependsOnTheMoney(t *testing.T) {
	for mode, least := range map[journal.Mode]int{journal.Live: 24, journal.Test: 8} {
		if _, err := NewSecret("token", strings.Repeat("x", least-1), mode); err == nil {
			t.Errorf("a %s site takes %d characters", mode, least-1)
		}
		token := strings.Repeat("x", least)
		if secret, err := NewSecret("token", token, mode); err != nil || !secret.Matches(token) {
			t.Errorf("a %s site refuses %d characters: %v", mode, least, err)
		}
	}
}
