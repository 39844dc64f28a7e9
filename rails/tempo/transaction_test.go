package tempo

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/ethereum/go-ethereum/common"
)

// signedByViem are transfers of 0.08 pathUSD, with the accounts and keys that viem names for them.
var signedByViem = map[string]struct{ account, accessKey, raw string }{
	"secp256k1": {account: "0x70997970C51812dc3A010C7d01b50e0d17dc79C8", raw: "" +
		"76f8fd82a5bf808509502f9000831e8480f87ef87c9420c000000000000000000000000000000000000080b86495777d59000000" +
		"00000000000000000022222222222222222222222222222222222222220000000000000000000000000000000000000000000000" +
		"0000000000000138809e83e5eab4b883472c024beb96c5c0f1d4a905d0774a09e60ba1c0b1ff579cb4c0a0ffffffffffffffffff" +
		"ffffffffffffffffffffffffffffffffffffffffffffff80846b391f5d808080c0b8410af14fe751a6b657161a7f01be63e22af4" +
		"f2ddd7b00c067486186749d2e2b17a6a7befa23db43a8ee1be29eeca6e932a2dcccdb924959f953145a8deb9614ba41c"},
	"P-256": {account: "0x86aB2E2E1dF0d68Ed6ACd58D240F4c6DcD19a90a", raw: "" +
		"76f9013e82a5bf808509502f9000831e8480f87ef87c9420c000000000000000000000000000000000000080b86495777d590000" +
		"00000000000000000000222222222222222222222222222222222222222200000000000000000000000000000000000000000000" +
		"00000000000000013880626473dcafe8d34284bbaa54230c04e778979567aebd0141b2225201e0ec89a5c0a0ffffffffffffffff" +
		"ffffffffffffffffffffffffffffffffffffffffffffffff80846b391f6d808080c0b882017375358759fe7fcd0e8a8b78ca4a71" +
		"6069fa35a2ed7cefb6395f341e92816e944385d9f9952a7beeae0e51130dd2feb205345c31ad2bf875bb2039c46db9092dfab047" +
		"36fc323e447c9122fbbf6edfdc6773a7b98e14cca88ca53620bd5907a1549736269cdff49b83f7ef608a76ee847d89c4384203fc" +
		"8be92eda5aa78e4b6e00"},
	"a P-256 access key with its authorization": {
		account: "0x70997970C51812dc3A010C7d01b50e0d17dc79C8", accessKey: "0x96edceda022bfdb1b03aecb06f30e95b21416bec", raw: "" +
			"76f901d382a5bf808504a817c800833d0900f87ef87c9420c000000000000000000000000000000000000080b86495777d590000" +
			"00000000000000000000222222222222222222222222222222222222222200000000000000000000000000000000000000000000" +
			"00000000000000013880a69c1a238cc2fff05d3ba0049b1276cd8d22fa563b3f179876489042f2d610ecc0a0ffffffffffffffff" +
			"ffffffffffffffffffffffffffffffffffffffffffffffff80846b391f71808080c0f87ef83982a5bf019496edceda022bfdb1b0" +
			"3aecb06f30e95b21416bec846b392d68dad99420c000000000000000000000000000000000000083030d40b84159a0e6072d0332" +
			"bf90b907df918a46b00da2ab53574c98f59c309f34ceb7c760542d042b3b773958973560f519144d061c27b9ed35d8db407dbc46" +
			"8fca43d11b1bb8970470997970c51812dc3a010c7d01b50e0d17dc79c8014cae7b5b8056d8754ecda1a0541a1dcd6cde885d9369" +
			"bce064312cd8dfc3ec441fd43613eb08d3d17cdd5cb45727286cd98d9a0c906bfd7a4b370eb1b327d7785e0cd20b7f8df539825c" +
			"b346a21e1c173c00acf6b59a658d28ee972e2b39d99f468000cc5acfec47bdeafcdd207d0401d226b5e9f556a842aa338e150306" +
			"e7ca00",
	},
	"a secp256k1 access key": {
		account: "0x70997970C51812dc3A010C7d01b50e0d17dc79C8", accessKey: "0x8b6015b57ff3bece4ad4bbea70e63b002ebc7de3", raw: "" +
			"76f9011282a5bf808509502f9000831e8480f87ef87c9420c000000000000000000000000000000000000080b86495777d590000" +
			"00000000000000000000222222222222222222222222222222222222222200000000000000000000000000000000000000000000" +
			"00000000000000013880cf8327e53f917f7b0d31e695a4971de5e3f1c5915b8c72e4a58db70b7a0bd512c0a0ffffffffffffffff" +
			"ffffffffffffffffffffffffffffffffffffffffffffffff80846b391f81808080c0b8560470997970c51812dc3a010c7d01b50e" +
			"0d17dc79c89c1bcd2e77751d219bcf642461934e44980d73326ac99c092f64e93bac243a0a708b9f5c1cee6a281080fa0aaba800" +
			"e2648ab3fa0cf6ceff78c873b931d9baa11b",
	},
}

func TestDecodesWhatViemSigns(t *testing.T) {
	for name, c := range signedByViem {
		p, err := newPayment(common.FromHex(c.raw), nil)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		want := signer{account: common.HexToAddress(c.account), accessKey: common.HexToAddress(c.accessKey)}
		if p.tx.signer != want || p.tx.ChainID != 42431 || p.transfer.Value.Big().Int64() != 80_000 {
			t.Errorf("%s: got %+v and %+v", name, p.tx.signer, p.transfer)
		}
		if stored, err := decodeEvidence(p.transfer.encode()); err != nil || stored != p.transfer {
			t.Errorf("%s: the evidence reads as %+v, %v", name, stored, err)
		}
	}
}

func TestNoChangedByteKeepsTheSigner(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, c := range signedByViem {
		raw := common.FromHex(c.raw)
		original, _ := decodeTransaction(raw)
		for i := range raw {
			changed := bytes.Clone(raw)
			changed[i] ^= byte(1 + random.IntN(255))
			if tx, err := decodeTransaction(changed); err == nil && tx.signer == original.signer {
				t.Errorf("%s: byte %d can be %#x", name, i, changed[i])
			}
		}
	}
}

// FuzzDecodeTransaction checks that whatever is accepted has no other spelling of the same fields.
func FuzzDecodeTransaction(f *testing.F) {
	for _, c := range signedByViem {
		f.Add(common.FromHex(c.raw))
	}
	f.Add([]byte{transactionType, 0xc0})
	f.Fuzz(func(t *testing.T, raw []byte) {
		tx, err := decodeTransaction(raw)
		if err != nil {
			return
		}
		_, signature, _ := splitSignature(raw[1:])
		again, err := tx.sign(func(common.Hash) ([]byte, error) { return signature, nil })
		if err != nil || !bytes.Equal(again, raw) {
			t.Fatalf("%x encodes as %x, %v", raw, again, err)
		}
		if made, err := tx.transfer(); err == nil && !bytes.Equal(made.callData(), tx.Calls[0].Data) {
			t.Fatalf("%x is read as %+v", raw, made)
		}
	})
}
