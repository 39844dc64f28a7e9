package pipeline

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"encoding/binary"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// Ticket is the secret in a challenge that later tells the buyer from someone
// who has read the proof on a chain. It is 32 base64url characters.
//
// It needs no signature and no storage: a buyer who makes one up risks only
// their own result. Its expiry stops a client that has cached a challenge, or
// taken one from a public directory, from relying on a ticket that others know.
type Ticket string

const ticketBytes = 8 + 16 // expiry, secret

func newTicket(expires time.Time) Ticket {
	var raw [ticketBytes]byte
	binary.BigEndian.PutUint64(raw[:], uint64(expires.Unix()))
	_, _ = rand.Read(raw[8:]) // never fails
	return Ticket(base64.RawURLEncoding.EncodeToString(raw[:]))
}

func (t Ticket) fresh(now time.Time) bool {
	raw, err := base64.RawURLEncoding.DecodeString(string(t))
	return err == nil && len(raw) == ticketBytes && now.Unix() <= int64(binary.BigEndian.Uint64(raw))
}

// CameWith reports whether this is the ticket with which a proof was claimed.
func (t Ticket) CameWith(claim *journal.Claim) bool {
	return subtle.ConstantTimeCompare(claim.Ticket, t.digest()) == 1
}

func (t Ticket) digest() []byte { return journal.Key("ticket", string(t)) }
