package memory

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const upload = 32 << 20

func client(n byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, n}) }

// takeNow returns nil if there is no room at once.
func takeNow(t *testing.T, b *Budget, need Need) *Room {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	need.Large = need.Bytes > Small
	room, _ := b.Take(ctx, need)
	return room
}

// fill takes the same room until there is none, from one client or from a new one each time.
func fill(t *testing.T, b *Budget, need Need, manyClients bool) (rooms []*Room) {
	for {
		if manyClients {
			need.Client = need.Client.Next()
		}
		room := takeNow(t, b, need)
		if room == nil {
			return rooms
		}
		rooms = append(rooms, room)
	}
}

func TestNoKindOfCallerTakesAll(t *testing.T) {
	b := NewBudget(DefaultLimit)
	for _, step := range []struct {
		who         string
		need        Need
		manyClients bool
	}{
		{"one client's large unpaid uploads", Need{Bytes: upload, Client: client(1)}, false},
		{"other clients' large unpaid uploads", Need{Bytes: upload, Client: client(1)}, true},
		{"small unpaid uploads", Need{Bytes: Small, Client: client(1)}, true},
		{"large paying uploads", Need{Bytes: upload, Paying: true, Client: client(100)}, true},
		{"small paying uploads", Need{Bytes: Small, Paying: true, Client: client(100)}, true},
		{"large results", Need{Use: Result, Bytes: 8 << 20, Paying: true}, false},
		{"small results", Need{Use: Result, Bytes: Small, Paying: true}, false},
		{"large parsed bodies", Need{Use: Parsed, Bytes: 1 << 30}, false},
		{"small parsed bodies", Need{Use: Parsed, Bytes: Small}, false},
	} {
		if fill(t, b, step.need, step.manyClients) == nil {
			t.Errorf("those before left no room for %s", step.who)
		}
	}
	if used := b.held.used + b.parsed.used; used > DefaultLimit {
		t.Errorf("%d bytes are in use", used)
	}
}

func TestAPayingCallGoesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(DefaultLimit)
		need := Need{Use: Parsed, Bytes: 1 << 30, Large: true}
		first := takeNow(t, b, need)
		order := make(chan bool, 2)
		for _, paying := range []bool{false, true} {
			go func() {
				need := need
				need.Paying = paying
				room, _ := b.Take(t.Context(), need)
				order <- paying
				room.Release()
			}()
			synctest.Wait()
		}
		first.Release()
		if !<-order || <-order {
			t.Error("the unpaid call went first")
		}
	})
}

func TestResultsOfUnknownLengthDoNotWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, pieces = 8 << 20, 8
		b := NewBudget(MinLimit)
		fill(t, b, Need{Bytes: 1 << 20, Paying: true, Client: client(1)}, true)
		held := b.held.used
		piece := bytes.Repeat([]byte("x"), limit/pieces)
		var results sync.WaitGroup
		for range 20 {
			results.Go(func() {
				buffer := &Buffer{Budget: b, Limit: limit, Copies: 3, MaxWait: time.Hour}
				defer buffer.Release()
				for range pieces {
					if err := buffer.Append(t.Context(), piece, -1); err != nil {
						t.Error(err)
						return
					}
					time.Sleep(time.Millisecond)
				}
			})
		}
		results.Wait()
		if b.held.used != held || b.Crowded() {
			t.Errorf("%d bytes were not given back", b.held.used-held)
		}
	})
}

func TestAResultGivesUpWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(DefaultLimit)
		fill(t, b, Need{Use: Result, Bytes: 1 << 20}, false)
		buffer := &Buffer{Budget: b, Limit: 8 << 20, Copies: 1, MaxWait: time.Minute}
		if err := buffer.Append(t.Context(), []byte("x"), 1<<20); !errors.Is(err, ErrNoRoom) || b.Crowded() {
			t.Errorf("got %v", err)
		}
	})
}
