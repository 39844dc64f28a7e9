package solana

import (
	"crypto/ed25519"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// The first byte of an instruction's data says what its program is to do.
const (
	setComputeUnitLimit = 2
	setComputeUnitPrice = 3
	transferChecked     = 12
	// Lighthouse's instructions in this range only assert something about an account. Wallets add them.
	firstAssertion = 2
	lastAssertion  = 17
)

// A payment has two signers, which are the first of its keys.
const (
	feePayerIndex = 0
	payerIndex    = 1
)

// transfer is all that a payment's transaction does.
type transfer struct {
	// payer signs for the source: it is that token account's owner, or a delegate.
	payer               address
	source, destination address
	program, mint       address
	units               uint64
	decimals            int
	// memo is the text by which clients make each of their transactions differ.
	memo []byte
}

// readTransfer returns the transfer in a transaction that has the shape of an x402 payment: one transfer of
// tokens, whose fee another account pays, with nothing beside it but a compute budget, a memo and assertions.
func readTransfer(tx *transaction) (transfer, error) {
	if tx.lookups {
		return transfer{}, errors.New("the transaction uses address lookup tables; list its accounts in full")
	}
	var transfers, memos []instruction
	for _, call := range tx.instructions {
		switch program := tx.keys[call.program]; {
		case program == systemProgram:
			return transfer{}, errors.New("the transaction calls the System program, as one with a durable nonce does; " +
				"a payment must expire, so use a recent blockhash and no such instruction")
		case isTokenProgram(program) && call.isOneOf(transferChecked, transferChecked):
			transfers = append(transfers, call)
		case program == memoProgram:
			memos = append(memos, call)
		case program == computeBudgetProgram && call.isOneOf(setComputeUnitLimit, setComputeUnitPrice):
		case program == lighthouseProgram && call.isOneOf(firstAssertion, lastAssertion):
		default:
			return transfer{}, fmt.Errorf("the transaction has an extra instruction, for the program %s", program)
		}
	}
	if len(transfers) != 1 || len(memos) > 1 {
		return transfer{}, fmt.Errorf("the transaction must have one TransferChecked instruction and at most one memo, "+
			"and has %d and %d", len(transfers), len(memos))
	}

	call := transfers[0]
	switch {
	case len(call.data) != 10 || len(call.accounts) < 4:
		return transfer{}, errors.New("the transaction's TransferChecked instruction is malformed")
	case len(tx.signatures) != 2 || call.accounts[3] != payerIndex:
		return transfer{}, errors.New("the transaction must have two signers: the offer's feePayer, and then the tokens' owner")
	case slices.Contains(call.accounts, feePayerIndex):
		return transfer{}, errors.New("the transaction's transfer involves the fee payer")
	}
	found := transfer{
		payer:       tx.keys[payerIndex],
		source:      tx.keys[call.accounts[0]],
		mint:        tx.keys[call.accounts[1]],
		destination: tx.keys[call.accounts[2]],
		program:     tx.keys[call.program],
		units:       binary.LittleEndian.Uint64(call.data[1:]),
		decimals:    int(call.data[9]),
	}
	if len(memos) > 0 {
		found.memo = memos[0].data
	}
	return found, nil
}

func isTokenProgram(program address) bool {
	return program == tokenProgram || program == token2022Program
}

// isOneOf reports whether the instruction's first byte lies in a range.
func (i instruction) isOneOf(first, last byte) bool {
	return len(i.data) > 0 && first <= i.data[0] && i.data[0] <= last
}

// isSignedByPayer checks the buyer's signature on a transaction that readTransfer has accepted.
func (tx *transaction) isSignedByPayer() bool {
	return ed25519.Verify(tx.keys[payerIndex][:], tx.message, tx.signatures[payerIndex][:])
}
