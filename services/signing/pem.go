package signing

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"fmt"
	"os"
	"regexp"

	"github.com/caddyserver/certmagic"
)

func readPrivateKey(path string) (*ecdsa.PrivateKey, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// `openssl ecparam -genkey` puts the curve's parameters first, and some editors a byte-order mark.
	if start := privateKeyBlock.FindIndex(text); start != nil {
		text = text[start[0]:]
	}
	parsed, err := certmagic.PEMDecodePrivateKey(text)
	key, ok := parsed.(*ecdsa.PrivateKey)
	if err != nil || !ok || key.Curve != elliptic.P256() {
		return nil, fmt.Errorf("%s holds no unencrypted P-256 private key in PEM form", path)
	}
	return key, nil
}

var privateKeyBlock = regexp.MustCompile(`-----BEGIN (EC )?PRIVATE KEY-----`)
