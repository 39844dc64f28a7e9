package pipeline

import (
	"sync"
	"time"
)

// watchdog acts on a connection that has taken too long. It never does
// so after stop has returned, when the connection may be another request's.
type watchdog struct {
	// act reports whether it has acted. If not, it is asked again a second later.
	act func() bool

	mu    sync.Mutex
	timer *time.Timer
	armed bool
	acted bool
}

func newWatchdog(act func() bool) *watchdog { return &watchdog{act: act} }

func (w *watchdog) set(after time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.armed = true
	if w.timer == nil {
		w.timer = time.AfterFunc(after, w.expire)
	} else {
		w.timer.Reset(after)
	}
}

func (w *watchdog) expire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.armed {
		return
	}
	w.acted = w.act()
	if !w.acted {
		w.timer.Reset(time.Second)
	}
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.armed = false
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (w *watchdog) fired() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.acted
}
