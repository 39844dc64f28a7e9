package checkout

import (
	"context"
	"sync"
	"time"
)

const (
	// webhooksPerReceiver is how many webhooks a node sends to one receiver at once.
	webhooksPerReceiver = 64
	// receiverWait is how long a webhook may occupy a worker while its receiver is busy with others.
	receiverWait = time.Second
)

// receivers bounds the webhooks in flight to each receiver, so that a silent one cannot take every worker.
type receivers struct {
	mu     sync.Mutex
	byName map[string]*receiver
}

type receiver struct {
	slots chan struct{}
	// users counts the webhooks that hold a slot or wait for one. Without any, the receiver is forgotten.
	users int
}

// acquire waits briefly for one of the receiver's slots. The caller must call release, whether it got one or not.
func (rs *receivers) acquire(ctx context.Context, name string) (acquired bool, release func()) {
	r := rs.join(name)
	select {
	case r.slots <- struct{}{}:
		acquired = true
	case <-time.After(receiverWait):
	case <-ctx.Done():
	}
	return acquired, func() {
		if acquired {
			<-r.slots
		}
		rs.leave(name)
	}
}

func (rs *receivers) join(name string) *receiver {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.byName[name] == nil {
		rs.byName[name] = &receiver{slots: make(chan struct{}, webhooksPerReceiver)}
	}
	rs.byName[name].users++
	return rs.byName[name]
}

func (rs *receivers) leave(name string) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.byName[name].users--
	if rs.byName[name].users == 0 {
		delete(rs.byName, name)
	}
}
