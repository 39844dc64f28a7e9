package journal_test

import (
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// wallet is one balance, with the packs and the calls that change it.
type wallet struct {
	*node
	id string
}

// tick keeps one step's time apart from the next one's.
func (w wallet) tick() { w.ahead.Add(int64(time.Second)) }

func (w wallet) buyPack(amount money.Amount) string {
	w.tick()
	pack := w.sale(journal.Settled)
	pack.Payment.Price.Amount = amount
	pack.Payment.Funds = w.id
	w.commit(journal.Change{Transaction: pack}, nil)
	return pack.ID
}

func (w wallet) spend(amount money.Amount) *journal.Transaction {
	w.tick()
	call := w.sale(journal.Settled)
	call.Payment.Price.Amount = amount
	call.Payment.Payer = w.id
	call.Payment.Prepaid = true
	w.commit(w.change(call, -amount), nil)
	return call
}

func (w wallet) change(call *journal.Transaction, amount money.Amount) journal.Change {
	change := balances(credit(w.id, amount))
	change.Transaction = call
	return change
}

func (w wallet) giveBack(call *journal.Transaction, amount money.Amount) {
	w.t.Helper()
	call.Lower(call.Payment.Price.Amount - amount)
	change := w.change(call, amount)
	w.commit(change, nil)
	if told, left := change.Balances[0].After, w.left(); told != left {
		w.t.Errorf("the call was told of %d, and the balance has %d", told, left)
	}
}

// move prepares a chargeback of a whole pack, or its reversal.
func (w wallet) move(id string, kind journal.EntryKind) journal.Change {
	w.tick()
	pack := w.read(id)
	pack.Move(kind, pack.Payment.Price.Amount, "dp_1")
	pack.WithdrawAtMost(w.left())
	return journal.Change{Transaction: pack}
}

func (w wallet) left() money.Amount {
	balance, err := w.Balance(w.t.Context(), w.id)
	noError(w.t, err)
	return balance.Amount
}

func (w wallet) expect(want money.Amount) {
	w.t.Helper()
	if left := w.left(); left != want {
		w.t.Fatalf("the balance has %d, want %d", left, want)
	}
}

func TestCreditThatACallGivesBackGoesWithItsPack(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		w := wallet{openNode(t, source), "bal_1"}
		first, second := w.buyPack(100), w.buyPack(50)
		call := w.spend(130)
		w.commit(w.move(first, journal.Chargeback), nil)
		w.commit(w.move(second, journal.Chargeback), nil)
		w.giveBack(call, 90)
		w.expect(0)

		// A call that began later has spent other credit.
		w.buyPack(10)
		w.giveBack(w.spend(8), 5)
		w.expect(7)

		w.commit(w.move(first, journal.ChargebackReversed), nil)
		w.commit(w.move(second, journal.ChargebackReversed), nil)
		w.expect(160 - 40 - 3)

		// Only what the pack lacks is taken, and a chargeback that has read the balance too early reads it again.
		w = wallet{w.node, "bal_2"}
		pack := w.buyPack(100)
		w.buyPack(50)
		call = w.spend(150)
		early := w.move(pack, journal.Chargeback)
		w.giveBack(call, 70)
		w.commit(early, journal.ErrStale)
		w.commit(w.move(pack, journal.Chargeback), nil)
		w.giveBack(call, 60)
		w.expect(30)
	})
}
