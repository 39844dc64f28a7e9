package solana

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
)

// The most bytes that a validator takes in one transaction.
const (
	maxSizeV0 = 1232
	maxSizeV1 = 4096
)

// versionFlag is set in a message's first byte if the rest of that byte is a version. A legacy message has none.
const versionFlag = 0x80

// transaction is a decoded transaction: legacy, version 0 or version 1.
type transaction struct {
	// signatures has one for each of the first keys. The first of those pays the fee.
	signatures []signature
	// message is the bytes that are signed.
	message []byte

	keys         []address
	blockhash    blockhash
	instructions []instruction
	// lookups says that further keys are in tables on the chain.
	lookups bool
}

// instruction is a call to a program. Its program and accounts are indexes into the keys.
type instruction struct {
	program  byte
	accounts []byte
	data     []byte
}

// decodeTransaction accepts only the one spelling that a validator does, so equal transactions have equal messages.
func decodeTransaction(raw []byte) (*transaction, error) {
	tx := new(transaction)
	r := &reader{rest: raw}
	limit, read := maxSizeV0, tx.readV0
	if r.peek() == versionFlag|1 {
		limit, read = maxSizeV1, tx.readV1
	}
	if len(raw) > limit {
		return nil, fmt.Errorf("the transaction has %d bytes, and Solana takes at most %d", len(raw), limit)
	}
	read(r)
	if len(r.rest) > 0 {
		r.fail("it has bytes after its end")
	}
	if r.err == nil {
		r.err = tx.checkKeys()
	}
	if r.err != nil {
		return nil, fmt.Errorf("the transaction is malformed: %w", r.err)
	}
	return tx, nil
}

// readV0 reads a legacy or version 0 transaction: the signatures, and then the message.
func (tx *transaction) readV0(r *reader) {
	if r.peek()&versionFlag != 0 {
		r.fail("only legacy transactions and versions 0 and 1 are taken")
	}
	tx.signatures = r.signatures(r.count())
	tx.message = r.rest

	versioned := r.peek()&versionFlag != 0
	if versioned && r.peek() != versionFlag {
		r.fail("only legacy transactions and versions 0 and 1 are taken")
	}
	if versioned {
		r.byte()
	}
	if signers := r.header(); signers != len(tx.signatures) {
		r.fail("it does not have one signature for each signer")
	}
	tx.keys = r.addresses(r.count())
	copy(tx.blockhash[:], r.take(len(tx.blockhash)))

	for left := r.count(); left > 0 && r.err == nil; left-- {
		var call instruction
		call.program = r.byte()
		call.accounts = r.take(r.count())
		call.data = r.take(r.count())
		tx.instructions = append(tx.instructions, call)
	}
	if !versioned {
		return
	}
	for left := r.count(); left > 0 && r.err == nil; left-- {
		tx.lookups = true
		r.addresses(1)    // the table
		r.take(r.count()) // its writable entries
		r.take(r.count()) // its read-only ones
	}
}

// readV1 reads a version 1 transaction: the message, and then the signatures.
func (tx *transaction) readV1(r *reader) {
	whole := r.rest
	r.byte() // the version
	signers := r.header()
	// Each bit of the mask announces four bytes of settings, such as the priority fee.
	mask := r.number(4)
	copy(tx.blockhash[:], r.take(len(tx.blockhash)))
	tx.instructions = make([]instruction, r.byte())
	tx.keys = r.addresses(int(r.byte()))
	r.take(4 * bits.OnesCount32(mask))

	// All the instructions' lengths come before the first one's contents.
	lengths := &reader{rest: r.take(4 * len(tx.instructions))}
	for i := range tx.instructions {
		call := &tx.instructions[i]
		call.program = lengths.byte()
		call.accounts = r.take(int(lengths.byte()))
		call.data = r.take(int(lengths.number(2)))
	}
	tx.message = whole[:len(whole)-len(r.rest)]
	tx.signatures = r.signatures(signers)
}

// checkKeys makes it safe to index the keys by signer, by program and, without lookups, by account.
func (tx *transaction) checkKeys() error {
	if len(tx.signatures) == 0 || len(tx.signatures) > len(tx.keys) {
		return errors.New("it has no signer, or more signers than accounts")
	}
	for i, key := range tx.keys {
		if slices.Contains(tx.keys[:i], key) {
			return errors.New("it lists an account twice")
		}
	}
	unlisted := func(index byte) bool { return int(index) >= len(tx.keys) }
	for _, call := range tx.instructions {
		if unlisted(call.program) || !tx.lookups && slices.ContainsFunc(call.accounts, unlisted) {
			return errors.New("an instruction names an account that is not listed")
		}
	}
	return nil
}

// reader takes bytes off the front of its input. After its first failure, it has none left.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) fail(reason string) {
	if r.err == nil {
		r.err = errors.New(reason)
	}
	r.rest = nil
}

// take returns the next n bytes, or nil.
func (r *reader) take(n int) []byte {
	if n > len(r.rest) {
		r.fail("it ends too soon")
		return nil
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) peek() byte {
	if len(r.rest) == 0 {
		return 0
	}
	return r.rest[0]
}

func (r *reader) byte() byte { return byte(r.number(1)) }

// number reads a little-endian number of up to four bytes.
func (r *reader) number(size int) uint32 {
	var word [4]byte
	copy(word[:], r.take(size))
	return binary.LittleEndian.Uint32(word[:])
}

// count reads a length that has seven bits in each byte, the lowest first.
func (r *reader) count() int {
	value, size := binary.Uvarint(r.rest)
	switch {
	case size <= 0 || value > maxSizeV0:
		r.fail("it ends too soon")
		return 0
	case size > 1 && r.rest[size-1] == 0:
		r.fail("a length is not in its shortest form")
		return 0
	}
	r.take(size)
	return int(value)
}

// header returns the number of signers. The other two bytes say which accounts are read-only.
func (r *reader) header() int {
	signers := r.byte()
	r.take(2)
	return int(signers)
}

func (r *reader) addresses(count int) []address {
	const size = len(address{})
	var list []address
	for chunk := range slices.Chunk(r.take(count*size), size) {
		list = append(list, address(chunk))
	}
	return list
}

func (r *reader) signatures(count int) []signature {
	const size = len(signature{})
	var list []signature
	for chunk := range slices.Chunk(r.take(count*size), size) {
		list = append(list, signature(chunk))
	}
	return list
}
