package wire_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/wire"
)

func TestReadAllTakesTheDeclaredLengthAsAHint(t *testing.T) {
	for _, size := range []int{0, 1, 21, 3 << 20} {
		text := strings.Repeat("x", size)
		for _, declared := range []int64{-1, 0, 1, int64(size), 1 << 60} {
			for _, r := range []io.Reader{iotest.HalfReader(strings.NewReader(text)), iotest.DataErrReader(strings.NewReader(text))} {
				if body, err := wire.ReadAll(r, declared); string(body) != text || err != nil {
					t.Errorf("%d bytes, declared as %d: read %d, %v", size, declared, len(body), err)
				}
			}
		}
	}
}

func TestReadAllReportsABodyThatBrokeOff(t *testing.T) {
	for _, cause := range []error{io.ErrUnexpectedEOF, fmt.Errorf("reset: %w", io.EOF)} {
		if _, err := wire.ReadAll(io.MultiReader(strings.NewReader("half"), iotest.ErrReader(cause)), 8); !errors.Is(err, cause) {
			t.Errorf("%v: got %v", cause, err)
		}
	}
}
