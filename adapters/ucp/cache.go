package ucp

import (
	"sync"
	"time"
)

const cacheSize = 1024

// cache remembers a bounded number of values whose keys callers choose.
type cache[T any] struct {
	mu      sync.Mutex
	entries map[string]entry[T]
}

type entry[T any] struct {
	value T
	until time.Time
}

func (c *cache[T]) get(key string) (value T, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[key]
	return e.value, time.Now().Before(e.until)
}

func (c *cache[T]) put(key string, value T, lifetime time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[string]entry[T]{}
	}
	for victim := range c.entries { // at random
		if len(c.entries) < cacheSize {
			break
		}
		delete(c.entries, victim)
	}
	c.entries[key] = entry[T]{value, time.Now().Add(lifetime)}
}
