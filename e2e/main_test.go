// Package e2e tests the plugin through real Caddy, a real journal and a real EVM.
package e2e

import (
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }
