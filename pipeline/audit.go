package pipeline

import (
	"context"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// Auditor is a rail that can list what its provider has received, so that payments which the journal lacks are found.
type Auditor interface {
	// Unrecorded reports each payment since a time that this rail could have taken, and that the books
	// lack. It leaves out other money that the account receives, and limits its own rate.
	Unrecorded(ctx context.Context, since time.Time, books Books, report func(Received)) error
}

// Follower is a rail whose provider can change a payment by itself, as by a chargeback. It
// follows those changes while it serves.
type Follower interface {
	// CatchUp records now what has changed since the rail last looked.
	CatchUp(ctx context.Context) error
}

// Books is what the journal holds, for an Auditor to compare with.
type Books interface {
	// Claim reports whether an account has yet to be audited, since several rails and sites may pay into one.
	Claim(account string) bool
	// Count returns how many transactions have the name as their id, their payment's Reference or its Evidence.
	Count(name string) int
}

// Received is a payment as its provider has it.
type Received struct {
	// Name is its transaction's id, or else its Evidence.
	Name      string      `json:"-"`
	At        time.Time   `json:"at"`
	Price     money.Price `json:"price"`
	Payer     string      `json:"payer,omitzero"`
	Network   string      `json:"network,omitzero"`
	Reference string      `json:"reference"`
}
