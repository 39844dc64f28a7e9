package journal

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"strings"
	"time"
)

var idEncoding = base32.NewEncoding("0123456789abcdefghijklmnopqrstuv").WithPadding(base32.NoPadding)

// NewID returns 48 bits of time and 112 random bits. Time comes first so that
// inserts touch the same few pages however large the journal grows.
func NewID(now time.Time) string {
	id := idFloor(now)
	_, _ = rand.Read(id[6:]) // never fails
	return idEncoding.EncodeToString(id[:])
}

func idFloor(t time.Time) (id [20]byte) {
	binary.BigEndian.PutUint64(id[:], uint64(max(t.UnixMilli(), 0))<<16)
	return id
}

// FirstID sorts before the id of every transaction created at or after t.
func FirstID(t time.Time) string {
	id := idFloor(t)
	return idEncoding.EncodeToString(id[:])
}

// IDTime returns when an id was made, or the zero time for text that is no id.
func IDTime(id string) time.Time {
	raw, err := idEncoding.DecodeString(id)
	if err != nil || len(raw) < 8 {
		return time.Time{}
	}
	return time.UnixMilli(int64(binary.BigEndian.Uint64(raw) >> 16)).UTC()
}

// Key digests its parts, unambiguously, into a key for a Claim or a Mark. The
// first part names the kind of key.
func Key(parts ...string) []byte {
	text := make([]byte, 0, 512)
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return sum[:]
}

// RefundKey is the claim key for a transfer by which the merchant has refunded a payment.
// It is the same however the reference is spelled, as a hexadecimal hash has several spellings.
func RefundKey(payment *Payment, reference string) []byte {
	return Key("refund", payment.Network, payment.Payer, strings.TrimPrefix(strings.ToLower(reference), "0x"))
}
