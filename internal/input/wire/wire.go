// Package wire reads the base64 JSON in which buyers send proofs. Its errors are shown to
// buyers and may be logged, so they never quote what was sent.
package wire

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// MaxProofBytes is far above any real proof: a smart wallet's, with every extension echoed, is about 10 KB.
const MaxProofBytes = 64 << 10

// Decode reads base64 JSON, padded or not, into value. what names it in errors.
func Decode(what, text string, encoding *base64.Encoding, value any) error {
	if len(text) > MaxProofBytes {
		return tooLarge(what)
	}
	raw, err := encoding.DecodeString(strings.TrimRight(text, "="))
	if err != nil {
		return fmt.Errorf("%s is not base64", what)
	}
	return Unmarshal(what, raw, value)
}

// Unmarshal reads JSON into value. what names it in errors.
func Unmarshal(what string, raw []byte, value any) error {
	if len(raw) > MaxProofBytes {
		return tooLarge(what)
	}
	err := json.Unmarshal(raw, value)
	if err == nil {
		return nil
	}
	if misfit, ok := errors.AsType[*json.SemanticError](err); ok && misfit.JSONPointer != "" {
		return fmt.Errorf("%s has a malformed value at %.80s", what, misfit.JSONPointer)
	}
	if errors.Is(err, jsontext.ErrDuplicateName) {
		return fmt.Errorf("%s repeats a JSON key", what)
	}
	return fmt.Errorf("%s is not a JSON object", what)
}

func tooLarge(what string) error {
	return fmt.Errorf("%s is over the limit of %d bytes", what, MaxProofBytes)
}
