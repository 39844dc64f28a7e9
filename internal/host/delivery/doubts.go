package delivery

import (
	"slices"
	"sync"
)

// maxRefreshed bounds the work that one request does for its client's earlier deliveries.
const maxRefreshed = 8

// doubts has the deliveries that are doubted and still watched.
var doubts = doubtList{byClient: map[string][]*delivery{}}

type doubtList struct {
	mu       sync.RWMutex
	byClient map[string][]*delivery
}

// Refresh looks again at the client's doubted deliveries, of which it usually has none. A buyer who
// paused, read the rest, and now makes the same call again must not be given the old result.
func Refresh(client string) {
	for _, d := range doubts.latest(client) {
		d.check()
	}
}

func (l *doubtList) latest(client string) []*delivery {
	l.mu.RLock()
	defer l.mu.RUnlock()
	all := l.byClient[client]
	return slices.Clone(all[max(0, len(all)-maxRefreshed):])
}

func (l *doubtList) add(d *delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byClient[d.client] = append(l.byClient[d.client], d)
}

func (l *doubtList) remove(d *delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	rest := slices.DeleteFunc(l.byClient[d.client], func(other *delivery) bool { return other == d })
	if len(rest) == 0 {
		delete(l.byClient, d.client)
	} else {
		l.byClient[d.client] = rest
	}
}
