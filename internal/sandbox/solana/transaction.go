package solana

import (
	"crypto/ed25519"
	"encoding/binary"
	"slices"

	"github.com/mr-tron/base58"
)

// Legacy is the Version of a message that has none.
const Legacy = -1

// Message is what a transaction's signers sign.
type Message struct {
	// Version is Legacy, 0 or 1.
	Version int
	// Signers begins with the fee payer.
	Signers      []Key
	Blockhash    Key
	Instructions []Instruction
}

// Instruction is a call to a program.
type Instruction struct {
	Program  Key
	Accounts []Key
	Data     []byte
}

// Transfer is the token programs' TransferChecked instruction.
type Transfer struct {
	Mint                       Mint
	Source, Destination, Owner Key
	Amount                     uint64
}

const transferChecked = 12

// Transfer returns a transfer between two wallets' associated token accounts.
func (m Mint) Transfer(from, to Key, amount uint64) Transfer {
	return Transfer{Mint: m, Source: m.AccountOf(from), Destination: m.AccountOf(to), Owner: from, Amount: amount}
}

// Instruction encodes the transfer.
func (t Transfer) Instruction() Instruction {
	return Instruction{
		Program:  t.Mint.Program,
		Accounts: []Key{t.Source, t.Mint.Address, t.Destination, t.Owner},
		Data:     append(binary.LittleEndian.AppendUint64([]byte{transferChecked}, t.Amount), t.Mint.Decimals),
	}
}

// AsTransfer is the reverse of Transfer.Instruction.
func (i Instruction) AsTransfer() (Transfer, bool) {
	ofTokens := i.Program == TokenProgram || i.Program == Token2022Program
	if !ofTokens || len(i.Accounts) < 4 || len(i.Data) < 10 || i.Data[0] != transferChecked {
		return Transfer{}, false
	}
	return Transfer{
		Mint:   Mint{Address: i.Accounts[1], Program: i.Program, Decimals: i.Data[9]},
		Source: i.Accounts[0], Destination: i.Accounts[2], Owner: i.Accounts[3],
		Amount: binary.LittleEndian.Uint64(i.Data[1:]),
	}, true
}

// Memo returns an instruction that only carries a text.
func Memo(text string) Instruction { return Instruction{Program: MemoProgram, Data: []byte(text)} }

// computeUnits is what the official clients ask for.
const computeUnits = 20_000

// Budget returns the two instructions that the official clients begin a version 0 message with.
func Budget() []Instruction {
	return []Instruction{
		{Program: ComputeBudget, Data: binary.LittleEndian.AppendUint32([]byte{2}, computeUnits)},
		{Program: ComputeBudget, Data: binary.LittleEndian.AppendUint64([]byte{3}, 1)},
	}
}

// Transaction is a message with its signatures.
type Transaction struct {
	Message
	// Signatures has one for each signer. A missing one is all zeros.
	Signatures [][]byte
	// Signed is the message as it is encoded.
	Signed []byte
	// keys are the accounts, in the order in which Signed lists them.
	keys []Key
}

// Compile encodes the message, and returns a transaction that nobody has signed.
func (m Message) Compile() *Transaction {
	tx := &Transaction{Message: m, keys: slices.Clone(m.Signers)}
	for range m.Signers {
		tx.Signatures = append(tx.Signatures, make([]byte, ed25519.SignatureSize))
	}
	for _, call := range m.Instructions {
		tx.list(call.Accounts...)
	}
	writable := len(tx.keys)
	for _, call := range m.Instructions {
		tx.list(call.Program)
	}

	header := []byte{byte(len(m.Signers)), 0, byte(len(tx.keys) - writable)}
	switch m.Version {
	case Legacy:
		tx.Signed = tx.appendLegacy(header)
	case 0:
		const noLookups = 0
		tx.Signed = append(tx.appendLegacy(append([]byte{0x80}, header...)), noLookups)
	default:
		tx.Signed = tx.appendV1(append([]byte{0x81}, header...))
	}
	return tx
}

// list adds the keys that are not listed yet, and returns the index of each.
func (tx *Transaction) list(keys ...Key) (indexes []byte) {
	for _, key := range keys {
		if !slices.Contains(tx.keys, key) {
			tx.keys = append(tx.keys, key)
		}
		indexes = append(indexes, byte(slices.Index(tx.keys, key)))
	}
	return indexes
}

func (tx *Transaction) appendKeys(out []byte) []byte {
	for _, key := range tx.keys {
		out = append(out, key[:]...)
	}
	return out
}

func (tx *Transaction) appendLegacy(out []byte) []byte {
	out = tx.appendKeys(binary.AppendUvarint(out, uint64(len(tx.keys))))
	out = append(out, tx.Blockhash[:]...)
	out = binary.AppendUvarint(out, uint64(len(tx.Instructions)))
	for _, call := range tx.Instructions {
		out = append(out, tx.list(call.Program)...)
		for _, part := range [][]byte{tx.list(call.Accounts...), call.Data} {
			out = append(binary.AppendUvarint(out, uint64(len(part))), part...)
		}
	}
	return out
}

func (tx *Transaction) appendV1(out []byte) []byte {
	// The mask announces a limit of compute units, and one of account data.
	const mask, accountData = 0b1100, 4 << 20
	little := binary.LittleEndian
	out = append(little.AppendUint32(out, mask), tx.Blockhash[:]...)
	out = tx.appendKeys(append(out, byte(len(tx.Instructions)), byte(len(tx.keys))))
	out = little.AppendUint32(little.AppendUint32(out, computeUnits), accountData)
	for _, call := range tx.Instructions {
		out = append(out, tx.list(call.Program)[0], byte(len(call.Accounts)))
		out = little.AppendUint16(out, uint16(len(call.Data)))
	}
	for _, call := range tx.Instructions {
		out = slices.Concat(out, tx.list(call.Accounts...), call.Data)
	}
	return out
}

// Sign adds a signer's signature, and returns the transaction. Any other key changes nothing.
func (tx *Transaction) Sign(signer Keypair) *Transaction {
	if i := slices.Index(tx.Signers, signer.Address); i >= 0 {
		tx.Signatures[i] = ed25519.Sign(signer.Secret, tx.Signed)
	}
	return tx
}

// IsSignedFrom reports whether the signatures are good, from the one with this index on.
func (tx *Transaction) IsSignedFrom(first int) bool {
	for i := first; i < len(tx.Signers); i++ {
		if !ed25519.Verify(tx.Signers[i][:], tx.Signed, tx.Signatures[i]) {
			return false
		}
	}
	return true
}

// ID returns the fee payer's signature, by which the chain knows the transaction.
func (tx *Transaction) ID() string { return base58.Encode(tx.Signatures[0]) }

// Bytes returns the transaction as it is sent.
func (tx *Transaction) Bytes() []byte {
	signatures := slices.Concat(tx.Signatures...)
	if tx.Version == 1 {
		return slices.Concat(tx.Signed, signatures)
	}
	return slices.Concat([]byte{byte(len(tx.Signatures))}, signatures, tx.Signed)
}
