package pipeline

import (
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// situation is facts under construction. It starts as a verified request with no history.
type situation struct {
	facts
	// tx is an earlier purchase of the same thing by another proof, which is paid and undelivered.
	tx *journal.Transaction
}

func newSituation() *situation {
	now := time.Unix(1_800_000_000, 0)
	payment := journal.Payment{
		Rail: "x402", Payer: "payer", Price: money.Price{Amount: money.Unit, Currency: "USDC"}, Authorized: money.Unit, PayableUntil: now,
	}
	tx := &journal.Transaction{
		ID: "first", Fingerprint: []byte("request"), Payment: payment, CreatedAt: now, UpdatedAt: now,
		Execution: journal.Execution{Status: journal.Succeeded, Runs: 1, EndedAt: now},
		Delivery:  journal.Delivery{Status: journal.Undelivered},
	}
	tx.Payment.Status = journal.Settled
	tx.Payment.ProofKey = []byte("earlier proof")
	return &situation{
		facts: facts{now: now, fingerprint: []byte("request"), proofKey: []byte("proof"), ticket: "ticket", payment: &payment, payer: "payer"},
		tx:    tx,
	}
}

type given = func(*situation)

func ownProof(s *situation) {
	s.tx.Payment.ProofKey = s.proofKey
	s.byProof = &match{claim: &journal.Claim{Ticket: s.ticket.digest()}, first: s.tx, last: s.tx}
}
func usedKey(s *situation)        { s.byKey = &match{claim: new(journal.Claim), first: s.tx, last: s.tx} }
func samePayer(s *situation)      { s.byPayer = s.tx }
func wrongTicket(s *situation)    { s.ticket = "a guess" }
func hadNoTicket(s *situation)    { s.byProof.claim.Ticket = nil }
func otherRequest(s *situation)   { s.fingerprint = []byte("another") }
func unverified(s *situation)     { s.payment = nil }
func patient(s *situation)        { s.mayWait = true }
func running(s *situation)        { s.tx.Owner = "node" }
func watched(s *situation)        { s.tx.CheckAt = s.now }
func refunding(s *situation)      { s.tx.Payment.Refunding = true }
func delivered(s *situation)      { s.tx.Delivery.Status = journal.Delivered }
func stored(s *situation)         { s.hasResult = true }
func repeatable(s *situation)     { s.repeatable = true }
func aGet(s *situation)           { s.readsOnly = true }
func noRunsLeft(s *situation)     { s.tx.Execution.Runs = MaxRuns }
func lastRunFailed(s *situation)  { s.tx.Execution.Status = journal.Failed }
func otherTerms(s *situation)     { s.payment.Authorized++ }
func capturedLess(s *situation)   { s.tx.Payment.Price.Amount-- }
func endlessRetries(s *situation) { s.byProof.last = nil }
func newKey(s *situation)         { s.keyed = true }
func aCard(s *situation)          { s.payer = "" }
func hasReusable(s *situation)    { s.reusable = new(journal.Transaction) }
func resent(s *situation)         { s.resent = true }
func begun(s *situation)          { s.tx.Delivery.Begun = true }

func doubted(s *situation) {
	s.tx.Delivery.Status = journal.Unconfirmed
	s.tx.Delivery.At = s.now
}

func authorizationKept(s *situation) {
	s.tx.Payment.Authorization = []byte("signed")
	s.tx.Payment.PayableUntil = s.now.Add(time.Minute)
}

func refreshedToken(s *situation) {
	otherRequest(s)
	s.looseFingerprint = []byte("the same user's request")
	s.tx.LooseFingerprint = s.looseFingerprint
}

func payment(status journal.PaymentStatus) given {
	return func(s *situation) { s.tx.Payment.Status = status }
}
func shows(e evidence) given      { return func(s *situation) { s.evidence = e } }
func after(d time.Duration) given { return func(s *situation) { s.now = s.now.Add(d) } }

// continuedBy has a later proof take the purchase over, and end as the status says.
func continuedBy(status journal.PaymentStatus) given {
	return func(s *situation) {
		later := *s.tx
		later.ID = "later"
		later.Payment.Status = status
		later.Payment.ProofKey = []byte("later proof")
		s.tx.ContinuedBy = later.ID
		s.byProof.last = &later
	}
}

// TestDecide has at least one case for each row of the tables above decide, in their order.
func TestDecide(t *testing.T) {
	released, refused, unknown := payment(journal.Released), payment(journal.Refused), payment(journal.Unknown)
	for _, row := range []struct {
		name  string
		given []given
		want  action
	}{
		{"a used proof with its ticket", []given{ownProof, stored}, deliverStored},
		{"the same, once it has expired", []given{ownProof, unverified, stored}, deliverStored},
		{"the same, after a later proof has paid", []given{ownProof, released, continuedBy(journal.Settled), stored}, deliverStored},
		{"the same, after a later proof has failed too", []given{ownProof, released, continuedBy(journal.Released)}, refuseReplayed},
		{"the same, after too many retries", []given{ownProof, released, endlessRetries}, refuseReplayed},
		{"an unpaid proof that had no ticket", []given{ownProof, hadNoTicket, released}, payAgain},
		{"a paid proof that had no ticket", []given{ownProof, hadNoTicket, stored}, refuseReplayed},
		{"a stranger with a proof that is running", []given{ownProof, wrongTicket, payment(journal.Reserved), running}, refuseInFlight},
		{"a stranger with a proof that is unknown", []given{ownProof, wrongTicket, unknown}, refuseInFlight},
		{"a stranger with a proof that has just settled", []given{ownProof, wrongTicket, running}, refuseReplayed},
		{"a stranger with a settled proof", []given{ownProof, wrongTicket, stored}, refuseReplayed},
		{"a used proof on another request", []given{ownProof, otherRequest, released}, refuseReplayed},
		{"a proof that does not verify", []given{unverified}, refuseUnverified},
		{"the same, from the payer of an undelivered purchase", []given{unverified, samePayer, stored}, deliverStored},
		{"the same, from the payer of an unpaid one", []given{unverified, samePayer, released}, refuseUnverified},
		{"a used key on another request", []given{usedKey, otherRequest}, refuseConflict},
		{"a used key", []given{usedKey, stored}, deliverStored},
		{"a used key with a refreshed token", []given{usedKey, refreshedToken, stored}, deliverStored},
		{"a new card token while the first is undecided", []given{aCard, usedKey, unknown}, refuseInFlight},
		{"a new card token after the first has paid", []given{aCard, usedKey, stored}, refuseReplayed},
		{"a new card token after the first was refused", []given{aCard, usedKey, refused}, payWithNewProof},
		{"a new key from the payer of an undelivered purchase", []given{newKey, samePayer, stored}, buyNew},
		{"the payer of an undelivered purchase", []given{samePayer, stored, after(journal.RetryWindow)}, deliverStored},
		{"the same, too late", []given{samePayer, stored, after(journal.RetryWindow + 1)}, forget},
		{"the same, however late, for a GET", []given{samePayer, aGet, stored, after(40 * 24 * time.Hour)}, runAgain},
		{"the payer of an unconfirmed purchase", []given{samePayer, doubted, stored, after(journal.RetryWindow)}, deliverStored},
		{"the same, too late, even for a GET", []given{samePayer, doubted, aGet, stored, after(journal.RetryWindow + 1)}, forget},
		{"no history", nil, buyNew},
		{"no history, but a declined call's payment", []given{hasReusable}, reusePayment},

		{"running", []given{usedKey, running, patient}, wait},
		{"still running", []given{usedKey, running}, reportInFlight},
		{"unknown", []given{samePayer, unknown}, checkEvidence},
		{"being refunded", []given{samePayer, refunding, shows(nothingFound)}, reportUnknown},
		{"unknown, with no evidence", []given{samePayer, unknown, shows(nothingFound)}, reportUnknown},
		{"unknown, and still payable", []given{samePayer, unknown, authorizationKept, shows(nothingFound)}, settleAgain},
		{"the same, once sent again", []given{samePayer, unknown, authorizationKept, shows(nothingFound), resent}, reportUnknown},
		{"the same, on its way", []given{samePayer, unknown, authorizationKept, shows(unconfirmed)}, reportUnknown},
		{"the same, expired", []given{samePayer, unknown, authorizationKept, shows(nothingFound), after(time.Minute)}, reportUnknown},
		{"unknown for long, on a rail that is gone", []given{samePayer, unknown, shows(noSource), after(2 * time.Hour)}, forget},
		{"the same, by key", []given{usedKey, unknown, shows(noSource), after(2 * time.Hour)}, reportUnknown},
		{"unknown, with the node down", []given{samePayer, unknown, shows(sourceFailed)}, reportUnknown},

		{"a new proof after a refusal", []given{samePayer, refused, watched}, checkEvidence},
		{"the same, with the first on its way", []given{samePayer, refused, watched, shows(unconfirmed)}, refuseUnconfirmed},
		{"the same, with nothing found", []given{samePayer, refused, watched, shows(nothingFound)}, payWithNewProof},
		{"the same, with the node down", []given{samePayer, refused, watched, shows(sourceFailed)}, payWithNewProof},
		{"a new proof after a release", []given{samePayer, released, watched}, payWithNewProof},
		{"a new proof after a refund", []given{usedKey, payment(journal.Refunded)}, payWithNewProof},

		{"a refunded proof", []given{ownProof, payment(journal.Refunded)}, refuseReplayed},
		{"a proof that has paid for another call", []given{ownProof, payment(journal.Reused)}, refuseReplayed},
		{"a nonce signed again on other terms", []given{ownProof, released, otherTerms}, refuseReplayed},
		{"a proof that no longer verifies", []given{ownProof, released, unverified}, checkEvidence},
		{"the same, on its way", []given{ownProof, released, unverified, shows(unconfirmed)}, refuseUnconfirmed},
		{"the same, watched, with the node down", []given{ownProof, released, watched, unverified, shows(sourceFailed)}, refuseUnconfirmed},
		{"the same, expired, with the node down", []given{ownProof, released, unverified, shows(sourceFailed)}, refuseUnverified},
		{"the same, with nothing found", []given{ownProof, released, watched, unverified, shows(nothingFound)}, refuseUnverified},
		{"a proof that has used its runs", []given{ownProof, released, noRunsLeft}, refuseUsedUp},
		{"an unpaid proof", []given{ownProof, released}, payAgain},
		{"a proof whose partial capture was refused", []given{ownProof, refused, capturedLess}, payAgain},

		{"delivered and stored", []given{usedKey, delivered, stored}, replay},
		{"delivered and not kept", []given{usedKey, delivered}, refuseNotKept},
		{"unconfirmed and not kept", []given{usedKey, doubted}, refuseNotKept},
		{"a download that was not kept", []given{usedKey, delivered, begun, aGet}, runAgain},
		{"the same, with no runs left", []given{usedKey, delivered, begun, aGet, noRunsLeft}, refuseNotKept},
		{"an unconfirmed GET is never stale", []given{samePayer, doubted, aGet, stored, after(staleAfter + 1)}, deliverStored},
		{"delivered and repeatable", []given{usedKey, delivered, repeatable, noRunsLeft}, runAgain},
		{"a fresh GET", []given{samePayer, aGet, stored, after(staleAfter)}, deliverStored},
		{"a stale GET", []given{samePayer, aGet, stored, after(staleAfter + 1)}, runAgain},
		{"a GET whose last run failed", []given{samePayer, aGet, stored, lastRunFailed}, runAgain},
		{"a stale GET that a key names", []given{usedKey, aGet, stored, after(time.Hour)}, deliverStored},
		{"a stale GET with no runs left", []given{samePayer, aGet, stored, noRunsLeft, after(time.Hour)}, deliverStored},
		{"no runs left", []given{samePayer, noRunsLeft, after(exhaustedFor)}, reportExhausted},
		{"no runs left, long ago, by key", []given{usedKey, noRunsLeft, after(time.Hour)}, reportExhausted},
		{"no runs left, long ago", []given{samePayer, noRunsLeft, after(exhaustedFor + 1)}, forget},
		{"owed, with no result", []given{samePayer}, runAgain},
	} {
		s := newSituation()
		for _, apply := range row.given {
			apply(s)
		}
		if got := decide(s.facts); got != row.want {
			t.Errorf("%s: got %q, want %q", row.name, got, row.want)
		}
	}
}
