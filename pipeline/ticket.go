package pipeline

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"encoding/binary"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// Ticket is the secret in a challenge that later tells the buyer from someone who has read the proof
// on a chain. It is base64url text: an expiry and a random value, and then a quote of the prices.
//
// The secret needs no signature and no storage: a buyer who makes one up risks only
// their own result. Its expiry stops a client that has cached a challenge, or
// taken one from a public directory, from relying on a ticket that others know.
type Ticket string

const (
	ticketExpiryBytes = 8
	ticketHeadBytes   = ticketExpiryBytes + 16
)

func newTicketHead(expires time.Time) []byte {
	head := make([]byte, ticketHeadBytes, 3*ticketHeadBytes)
	binary.BigEndian.PutUint64(head, uint64(expires.Unix()))
	_, _ = rand.Read(head[ticketExpiryBytes:]) // never fails
	return head
}

// open returns the ticket's bytes, or nil if it is malformed or has expired.
func (t Ticket) open(now time.Time) []byte {
	raw, err := base64.RawURLEncoding.DecodeString(string(t))
	if err != nil || len(raw) < ticketHeadBytes || now.Unix() > int64(binary.BigEndian.Uint64(raw)) {
		return nil
	}
	return raw
}

func (t Ticket) fresh(now time.Time) bool { return t.open(now) != nil }

// CameWith reports whether this is the ticket with which a proof was claimed.
func (t Ticket) CameWith(claim *journal.Claim) bool {
	return subtle.ConstantTimeCompare(claim.Ticket, t.digest()) == 1
}

func (t Ticket) digest() []byte { return journal.Key("ticket", string(t)) }
