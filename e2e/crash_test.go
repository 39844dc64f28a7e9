package e2e

import (
	"cmp"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// crashKills is how often a crash test kills a server: AGENT_COMMERCE_KILLS, or a few times.
func crashKills(t *testing.T) int {
	kills, err := strconv.Atoi(cmp.Or(os.Getenv("AGENT_COMMERCE_KILLS"), "4"))
	if err != nil {
		t.Fatalf("AGENT_COMMERCE_KILLS: %v", err)
	}
	return kills
}

func TestCrashUnderLoadLosesNoPayment(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	ledger := newCrashLedger(t, bed)
	bed.Start(crashShop("sqlite {$JOURNAL}"))
	stop := ledger.buyFrom(bed.Caddy)
	for range crashKills(t) {
		time.Sleep(100*time.Millisecond + rand.N(1500*time.Millisecond))
		bed.Kill()
		bed.Restart()
	}
	stop()
	ledger.audit(bed.Caddy)
}
