package app

import (
	"runtime/debug"
	"sync"
)

// headroom is ballast. The collector runs whenever the heap has doubled, and Caddy's is so small
// that a busy gateway would spend a tenth of its CPU on it. Unlike a higher GOGC, this
// costs a large heap no more than a small one, and overrides no setting of the operator's.
var headroom struct {
	sync.Once
	// In pieces, since Go touches all of one that begins in used memory.
	megabytes []*[1 << 20]byte
}

// makeHeadroom leaves more for a larger catalog, which every collection must walk.
func makeHeadroom(sites []*Site) {
	headroom.Do(func() {
		capabilities := 0
		for _, site := range sites {
			capabilities += len(site.Pipeline.Capabilities())
		}
		for range min(32+int64(capabilities)/16, 128, debug.SetMemoryLimit(-1)>>20/32) {
			headroom.megabytes = append(headroom.megabytes, new([1 << 20]byte))
		}
	})
}
