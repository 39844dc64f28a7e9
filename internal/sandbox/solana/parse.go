package solana

import (
	"bytes"
	"crypto/ed25519"
	"encoding/binary"
	"fmt"
	"math/bits"
)

// Parse decodes a transaction. It refuses one that uses lookup tables, of which the ledger has none.
func Parse(raw []byte) (tx *Transaction, err error) {
	// The parser panics when it runs off the end of the bytes or of the keys.
	defer func() {
		if cause := recover(); cause != nil {
			tx = nil
			err = fmt.Errorf("failed to deserialize the transaction: %v", cause)
		}
	}()
	p := &parser{raw: bytes.Clone(raw)[:len(raw):len(raw)]}
	if raw[0] == 0x81 {
		p.parseV1()
	} else {
		p.parseV0()
	}
	p.require(p.at == len(raw), "bytes follow its end")
	p.require(len(p.Signers) > 0 && len(p.Signers) == len(p.Signatures), "signers and signatures differ")
	return &p.Transaction, nil
}

type parser struct {
	Transaction
	raw []byte
	at  int
}

func (p *parser) parseV0() {
	p.require(len(p.raw) <= 1232, "too large")
	p.readSignatures(p.length())
	p.Signed = p.raw[p.at:]
	p.Version = Legacy
	if p.raw[p.at] >= 0x80 {
		p.Version = int(p.next(1)[0] - 0x80)
		p.require(p.Version == 0, "unknown version")
	}
	signers := int(p.next(3)[0])
	p.readKeys(p.length(), signers)
	p.Blockhash = Key(p.next(32))
	for range p.length() {
		program := p.next(1)[0]
		accounts := p.next(p.length())
		p.add(program, accounts, p.next(p.length()))
	}
	if p.Version == 0 {
		p.require(p.length() == 0, "unknown lookup table")
	}
}

func (p *parser) parseV1() {
	p.require(len(p.raw) <= 4096, "too large")
	p.Version = 1
	signers := int(p.next(4)[1])
	mask := binary.LittleEndian.Uint32(p.next(4))
	p.Blockhash = Key(p.next(32))
	counts := p.next(2)
	p.readKeys(int(counts[1]), signers)
	p.next(4 * bits.OnesCount32(mask))
	for headers := p.next(4 * int(counts[0])); len(headers) > 0; headers = headers[4:] {
		accounts := p.next(int(headers[1]))
		p.add(headers[0], accounts, p.next(int(binary.LittleEndian.Uint16(headers[2:]))))
	}
	p.Signed = p.raw[:p.at]
	p.readSignatures(signers)
}

func (p *parser) require(holds bool, otherwise string) {
	if !holds {
		panic(otherwise)
	}
}

func (p *parser) next(n int) []byte {
	p.at += n
	return p.raw[p.at-n : p.at]
}

func (p *parser) length() int {
	value, size := binary.Uvarint(p.raw[p.at:])
	p.require(value < 1<<16 && size == len(binary.AppendUvarint(nil, value)), "a length is misspelled")
	p.at += size
	return int(value)
}

func (p *parser) readSignatures(count int) {
	for range count {
		p.Signatures = append(p.Signatures, p.next(ed25519.SignatureSize))
	}
}

func (p *parser) readKeys(count, signers int) {
	for range count {
		p.list(Key(p.next(32)))
	}
	p.require(len(p.keys) == count && signers <= count, "an account is listed twice, or a signer is not")
	p.Signers = p.keys[:signers]
}

func (p *parser) add(program byte, accounts, data []byte) {
	call := Instruction{Program: p.keys[program], Data: data}
	for _, index := range accounts {
		call.Accounts = append(call.Accounts, p.keys[index])
	}
	p.Instructions = append(p.Instructions, call)
}
