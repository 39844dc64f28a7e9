package app

import (
	"runtime/debug"
	"sync"
)

// headroom is never touched, and so takes no memory itself. The collector runs whenever the heap
// has doubled, and Caddy's is so small that a busy gateway would spend a tenth of its CPU on it.
// Unlike a higher GOGC, this costs a large heap no more than a small one, and overrides no setting.
var headroom = sync.OnceValue(func() []byte {
	return make([]byte, min(32<<20, debug.SetMemoryLimit(-1)/32))
})
