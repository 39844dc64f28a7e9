package evm

import (
	"errors"
	"fmt"
	"time"
)

// longestOverrun is how far past a challenge's lifetime an authorization may run. An unknown
// payment cannot be called unpaid before it expires, so expiry must come.
const longestOverrun = time.Hour

// Validity is the time in which an authorization can be used, in Unix seconds.
type Validity struct{ From, Until Number }

// Check returns nil if the authorization is valid now, has the needed time left, and does not
// outlast by much a challenge whose lifetime is so many seconds.
func (v Validity) Check(now time.Time, needed time.Duration, lifetime int64) error {
	left := v.Until.Seconds() - now.Unix()
	least := int64(needed / time.Second)
	switch {
	case v.From.Seconds() > now.Unix():
		return errors.New("the authorization is not valid yet")
	case left <= 0:
		return errors.New("the authorization has expired")
	case left < least:
		return fmt.Errorf("the authorization expires in %d seconds, and the call and its settlement may take %d", left, least)
	case left > lifetime+int64(longestOverrun/time.Second):
		return fmt.Errorf("the authorization lasts too long; let it expire %d seconds from now", lifetime)
	}
	return nil
}
