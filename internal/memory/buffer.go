package memory

import (
	"context"
	"errors"
	"time"
)

// ErrNoRoom says that the budget stayed full for as long as one may wait.
var ErrNoRoom = errors.New("the gateway has no memory to spare")

// Buffer holds a result in room that it takes from a budget as the result arrives.
type Buffer struct {
	// Budget is nil for a result that no request is waiting for.
	Budget *Budget
	// Limit is the most that the result can come to.
	Limit int64
	// Copies is how many times the result will be in memory on its way to the buyer.
	Copies int64
	// Paying puts it ahead of free results.
	Paying bool
	// MaxWait bounds the wait for room.
	MaxWait time.Duration

	data []byte
	room *Room
	// reserved is the size of result that room is for.
	reserved int64
}

// Bytes returns what the buffer holds.
func (b *Buffer) Bytes() []byte { return b.data }

// Append adds a piece of the result, whose whole length is declared, or else is -1.
func (b *Buffer) Append(ctx context.Context, piece []byte, declared int64) error {
	if size := int64(len(b.data) + len(piece)); size > int64(cap(b.data)) {
		if err := b.grow(ctx, size, declared); err != nil {
			return err
		}
	}
	b.data = append(b.data, piece...)
	return nil
}

// grow makes the buffer large enough for size bytes.
func (b *Buffer) grow(ctx context.Context, size, declared int64) error {
	growth := int64(2)
	if size > Small {
		growth = 4 // which leaves less behind for the collector
	}
	capacity := max(size, min(growth*int64(cap(b.data)), b.Limit))
	reserve := b.ReserveSome
	if declared >= size {
		capacity = declared
		reserve = b.Reserve
	}
	err := reserve(ctx, capacity)
	if err == nil {
		b.data = append(make([]byte, 0, capacity), b.data...)
	}
	return err
}

// ReserveSome takes room for a part of a result whose length is not known. If it has to wait,
// it waits for the most that it could need: results that each held a part and waited for a
// little more could wait for each other for ever.
func (b *Buffer) ReserveSome(ctx context.Context, size int64) error {
	if b.covers(size) {
		return nil
	}
	if room := b.Budget.TakeSpare(b.need(size)); room != nil {
		b.replaceRoom(room, size)
		return nil
	}
	return b.Reserve(ctx, max(size, b.Limit))
}

// Reserve waits for room for a result of a known size, in place of any that the buffer has.
func (b *Buffer) Reserve(ctx context.Context, size int64) error {
	if b.covers(size) {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, b.MaxWait, ErrNoRoom)
	defer cancel()
	room, err := b.Budget.Take(ctx, b.need(size))
	if err == nil {
		b.replaceRoom(room, size)
	}
	return err
}

func (b *Buffer) covers(size int64) bool {
	return b.Budget == nil || size <= max(b.reserved, Negligible)
}

func (b *Buffer) need(size int64) Need {
	return Need{Use: Result, Bytes: size * b.Copies, Large: size > Small, Paying: b.Paying}
}

func (b *Buffer) replaceRoom(room *Room, size int64) {
	b.room.Release()
	b.room = room
	b.reserved = size
}

// Trim gives back the room that a whole result has turned out not to need.
func (b *Buffer) Trim() {
	b.reserved = min(b.reserved, int64(cap(b.data)))
	b.room.Shrink(b.reserved * b.Copies)
}

// Release empties the buffer and gives its room back.
func (b *Buffer) Release() {
	b.replaceRoom(nil, 0)
	b.data = nil
}
