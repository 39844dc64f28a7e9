package solana

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// blockhashLife is for how many blocks after its blockhash a transaction can be made.
	blockhashLife = 150
	// blockTime is how often the cluster aims to make a block. It is never much faster.
	blockTime = 200 * time.Millisecond
	// timeToSend is what a facilitator needs to get a transaction into a block.
	timeToSend = 3 * time.Second

	// recentListLasts is how long one reading of the recent blockhashes is used, by all sales.
	recentListLasts   = time.Second
	recentListTimeout = 2 * time.Second
)

// recentListAccount is where the chain itself lists its recent blockhashes.
var recentListAccount = mustAddress("SysvarRecentB1ockHashes11111111111111111111")

// recentList is a node's last reading of that account.
type recentList struct {
	mu     sync.Mutex
	readAt time.Time
	// hashes has the newest first. It is empty if the reading failed.
	hashes []blockhash
}

// checkTimeLeft refuses a transaction that would expire while the backend works. It is only
// a guard against wasted work, so it lets through whatever it cannot judge. A blockhash that
// is not listed is either newer than the list or has expired, and the facilitator tells which.
func (n *node) checkTimeLeft(ctx context.Context, hash blockhash, work time.Duration) error {
	age := slices.Index(n.recentBlockhashes(ctx), hash)
	if age < 0 {
		return nil
	}
	left := time.Duration(blockhashLife-age) * blockTime
	if needed := work + timeToSend; left < needed {
		return fmt.Errorf("the transaction expires in about %.0f seconds, and the call and its settlement may take %.0f; "+
			"sign one with a newer blockhash", left.Seconds(), needed.Seconds())
	}
	return nil
}

func (n *node) recentBlockhashes(ctx context.Context) []blockhash {
	list := &n.recent
	list.mu.Lock()
	defer list.mu.Unlock()
	if time.Since(list.readAt) < recentListLasts {
		return list.hashes
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recentListTimeout)
	defer cancel()
	found, err := n.account(ctx, recentListAccount)
	list.readAt = time.Now()
	list.hashes = nil
	if err != nil || found == nil {
		return nil
	}
	// A count of eight bytes comes first, and a fee of eight bytes follows each hash.
	r := reader{rest: found.Data.bytes}
	r.take(8)
	for len(r.rest) >= len(blockhash{}) {
		list.hashes = append(list.hashes, blockhash(r.take(len(blockhash{}))))
		r.take(8)
	}
	return list.hashes
}
