package report

import "strings"

// digest stands for a value in 48 bits. An identifier's is made so that any beginning of
// the identifier decides the digest's leading bits:
//
//	24 bits  its first four characters, which are exact, so that a short search has no false hits
//	16 bits  hashes of longer and longer beginnings
//	 8 bits  a hash of its last characters, for a search by a short form
type digest uint64

const (
	digestBytes        = 6
	allBits     digest = 1<<(8*digestBytes) - 1

	exactCharacters = 4
	characterBits   = 6

	endingCharacters        = 3
	endingMask       digest = 0xff
)

// hashedBeginnings share out the 16 bits.
var hashedBeginnings = [...]struct{ length, bits int }{{5, 3}, {6, 3}, {8, 3}, {12, 3}, {16, 4}}

// identifierDigest leaves out the value's tag, which would tell nothing apart.
func identifierDigest(tag, value string) digest {
	d, _ := partialDigest(value[len(tag):], value)
	return d
}

// partialDigest returns as much of an identifier's digest as its beginning and its ending decide,
// and which bits those are. The others are zero.
func partialDigest(beginning, ending string) (d, known digest) {
	shift := 8 * digestBytes
	put := func(value digest, bits int) {
		shift -= bits
		mask := digest(1<<bits-1) << shift
		d |= value << shift & mask
		known |= mask
	}
	for i := range min(len(beginning), exactCharacters) {
		put(characterCode(beginning[i]), characterBits)
	}
	for _, part := range hashedBeginnings {
		if len(beginning) >= part.length {
			put(hash(beginning[:part.length]), part.bits)
		}
	}
	if len(ending) >= endingCharacters {
		d |= hash(ending[len(ending)-endingCharacters:]) & endingMask
		known |= endingMask
	}
	return d, known
}

func nameDigest(name string) digest { return hash(strings.ToLower(name)) }

// characterCode numbers the digits and letters from 1. Every other byte is 0.
func characterCode(c byte) digest {
	const alphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	return digest(strings.IndexByte(alphabet, c) + 1)
}

// hash is FNV-1a, folded because its low bits depend only on the low bits of the text.
func hash(text string) digest {
	sum := uint64(14695981039346656037)
	for i := range len(text) {
		sum = (sum ^ uint64(text[i])) * 1099511628211
	}
	return digest(sum^sum>>32) & allBits
}

func (d digest) append(to []byte) []byte {
	for i := digestBytes - 1; i >= 0; i-- {
		to = append(to, byte(d>>(8*i)))
	}
	return to
}

func readDigest(from string) (d digest) {
	for i := range digestBytes {
		d = d<<8 | digest(from[i])
	}
	return d
}
