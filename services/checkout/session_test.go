package checkout

import (
	"testing"
	"time"
)

func TestASessionReopenedLateCanStillBeRead(t *testing.T) {
	now := time.Now()
	session := Session{State: Completing, ExpiresAt: now.Add(-3 * retention)}
	session.reopen(declined("The card was declined."))
	if session.keep(now); !session.keptUntil.Equal(now.Add(retention)) {
		t.Errorf("at %s, it is kept until %s", now, session.keptUntil)
	}
}
