package wire

import (
	"io"
	"slices"
)

// maxPrealloc is the most memory that a declared length alone can claim.
const maxPrealloc = 1 << 20

// ReadAll is io.ReadAll for a body that declares its length, or -1. The standard library's readers
// take 512 bytes more than they need, which is several times a usual body.
func ReadAll(r io.Reader, declared int64) ([]byte, error) {
	if declared < 0 {
		return io.ReadAll(r)
	}
	body := make([]byte, 0, min(declared, maxPrealloc)+1) // with room to learn that it has ended
	for {
		n, err := r.Read(body[len(body):cap(body)])
		switch body = body[:len(body)+n]; {
		case err == io.EOF: // a wrapped EOF is a body that broke off
			return body, nil
		case err != nil:
			return body, err
		case len(body) == cap(body):
			body = slices.Grow(body, len(body))
		}
	}
}
