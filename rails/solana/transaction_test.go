package solana

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	sandbox "github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/solana"
)

// The tests encode with the sandbox, which shares no code with this package.
var (
	feePayer = sandbox.NewKeypair()
	buyer    = sandbox.NewKeypair()
	purchase = sandbox.USDC.Transfer(buyer.Address, sandbox.ExampleMerchant, 80_000).Instruction()
	versions = []int{sandbox.Legacy, 0, 1}
)

func signed(version int, calls ...sandbox.Instruction) *sandbox.Transaction {
	signers := []sandbox.Key{feePayer.Address, buyer.Address}
	return sandbox.Message{Version: version, Signers: signers, Blockhash: sandbox.Key{7}, Instructions: calls}.Compile().Sign(buyer)
}

func ordinary(version int) *sandbox.Transaction {
	return signed(version, append(sandbox.Budget(), purchase, sandbox.Memo(strings.Repeat("m", 200)))...)
}

func TestEachVersionIsRead(t *testing.T) {
	for _, version := range versions {
		sent := ordinary(version)
		tx, err := decodeTransaction(sent.Bytes())
		if err != nil {
			t.Fatalf("version %d: %v", version, err)
		}
		paid, err := readTransfer(tx)
		want := associatedAccount(address(sandbox.ExampleMerchant), tokenProgram, address(sandbox.USDC.Address))
		if err != nil || paid.payer != address(buyer.Address) || paid.destination != want || paid.units != 80_000 ||
			paid.decimals != 6 || len(paid.memo) != 200 {
			t.Errorf("version %d: %+v, %v", version, paid, err)
		}
		if !bytes.Equal(tx.message, sent.Signed) || !tx.isSignedByPayer() || tx.blockhash != (blockhash{7}) {
			t.Errorf("version %d: the message is misread", version)
		}
	}
}

func TestOtherSpellingsAreRefused(t *testing.T) {
	v0 := ordinary(0).Bytes()
	const messageAt = 1 + 2*64
	const keyCountAt = messageAt + 4
	replace := func(at int, with ...byte) []byte { return slices.Concat(v0[:at], with, v0[at+1:]) }
	keyTwice := bytes.Clone(v0)
	copy(keyTwice[keyCountAt+1+2*32:], buyer.Address[:])

	for name, c := range map[string]struct {
		raw  []byte
		want string
	}{
		"a byte after the end":     {append(bytes.Clone(v0), 0), "after its end"},
		"the same in version 1":    {append(ordinary(1).Bytes(), 0), "after its end"},
		"a padded length":          {replace(keyCountAt, v0[keyCountAt]|0x80, 0), "shortest form"},
		"a padded signature count": {replace(0, 0x82, 0), "versions 0 and 1"},
		"version 2":                {replace(messageAt, 0x82), "versions 0 and 1"},
		"a signature too few":      {slices.Concat([]byte{1}, v0[1+64:]), "one signature for each signer"},
		"a key twice":              {keyTwice, "twice"},
		"too large":                {signed(0, purchase, sandbox.Memo(strings.Repeat("m", 1000))).Bytes(), "at most 1232"},
		"too large for version 1":  {signed(1, purchase, sandbox.Memo(strings.Repeat("m", 4000))).Bytes(), "at most 4096"},
	} {
		if _, err := decodeTransaction(c.raw); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for _, version := range versions {
		raw := ordinary(version).Bytes()
		for end := range raw {
			if _, err := decodeTransaction(raw[:end]); err == nil {
				t.Fatalf("version %d was taken, cut at %d of %d bytes", version, end, len(raw))
			}
		}
	}
}

func TestOnlyAPlainTransferIsAPayment(t *testing.T) {
	call := func(program sandbox.Key, data ...byte) sandbox.Instruction {
		return sandbox.Instruction{Program: program, Data: data}
	}
	fromFeePayer := sandbox.USDC.Transfer(feePayer.Address, sandbox.ExampleMerchant, 80_000).Instruction()
	withFeePayer := purchase
	withFeePayer.Accounts = append(slices.Clone(purchase.Accounts), feePayer.Address)
	padded := purchase
	padded.Data = append(bytes.Clone(purchase.Data), 0)
	v0 := ordinary(0).Bytes()
	withLookup := slices.Concat(v0[:len(v0)-1], []byte{1}, make([]byte, 32), []byte{1, 0, 0})

	for name, c := range map[string]struct {
		raw  []byte
		want string
	}{
		"a wallet's assertion":        {signed(0, call(sandbox.Lighthouse, 5), purchase).Bytes(), ""},
		"Lighthouse's write":          {signed(0, purchase, call(sandbox.Lighthouse, 0)).Bytes(), "extra instruction"},
		"a durable nonce":             {signed(0, call(sandbox.SystemProgram, 4, 0, 0, 0), purchase).Bytes(), "must expire"},
		"another program":             {signed(1, purchase, call(sandbox.Key{9}, 1)).Bytes(), "extra instruction"},
		"an approval":                 {signed(0, purchase, call(sandbox.TokenProgram, 4)).Bytes(), "extra instruction"},
		"two transfers":               {signed(0, purchase, purchase).Bytes(), "has 2 and 0"},
		"two memos":                   {signed(0, purchase, sandbox.Memo("a"), sandbox.Memo("b")).Bytes(), "has 1 and 2"},
		"no transfer":                 {signed(0, sandbox.Memo("a")).Bytes(), "has 0 and 1"},
		"a padded transfer":           {signed(0, padded).Bytes(), "malformed"},
		"the fee payer's tokens":      {signed(0, fromFeePayer).Bytes(), "two signers"},
		"the fee payer as an account": {signed(0, withFeePayer).Bytes(), "involves the fee payer"},
		"a lookup table":              {withLookup, "lookup tables"},
	} {
		tx, err := decodeTransaction(c.raw)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		_, err = readTransfer(tx)
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// FuzzTransaction holds the decoder to the sandbox's: they take the same bytes, and read the same from them.
func FuzzTransaction(f *testing.F) {
	for _, version := range versions {
		f.Add(signed(version, purchase, sandbox.Memo("a")).Bytes())
		f.Add(ordinary(version).Bytes())
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		tx, err := decodeTransaction(raw)
		if err == nil && tx.lookups {
			if _, err := readTransfer(tx); err == nil {
				t.Fatal("a transaction with lookups passed for a payment")
			}
			return
		}
		other, otherErr := sandbox.Parse(raw)
		if (err == nil) != (otherErr == nil) {
			t.Fatalf("we say %v, and the sandbox %v", err, otherErr)
		}
		if err != nil {
			return
		}
		if !bytes.Equal(tx.message, other.Signed) || !bytes.Equal(other.Bytes(), raw) {
			t.Fatal("the message is misread, or the transaction has a second spelling")
		}
		paid, err := readTransfer(tx)
		if err != nil {
			return
		}
		if !slices.ContainsFunc(other.Instructions, func(call sandbox.Instruction) bool {
			theirs, ok := call.AsTransfer()
			return ok && theirs.Amount == paid.units && address(theirs.Destination) == paid.destination &&
				address(theirs.Owner) == paid.payer
		}) {
			t.Fatalf("the sandbox finds no such transfer: %+v", paid)
		}
		kept := newEvidence(tx, paid)
		if back, err := decodeEvidence(kept.encode()); err != nil || back != kept {
			t.Fatalf("the evidence %+v came back as %+v, %v", kept, back, err)
		}
	})
}

// FuzzAccount feeds a node's bytes to the readers of accounts, of which at most one may take them.
func FuzzAccount(f *testing.F) {
	f.Add(make([]byte, mintSize))
	f.Add(make([]byte, tokenAccountSize))
	f.Add(append(make([]byte, tokenAccountSize), mintKind, 1, 0, 108, 0, 1))
	f.Fuzz(func(t *testing.T, data []byte) {
		found := &account{Program: token2022Program, Data: encoded{data}}
		_, isMint := found.asMint()
		_, isHolding := found.asTokenAccount()
		if isMint && isHolding {
			t.Fatal("the account is read as both a mint and a token account")
		}
	})
}
