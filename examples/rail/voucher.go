package voucher

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// voucher is an issuer's promise to pay one merchant, once. Its text is
//
//	merchant:serial:amount:currency:expiry:signature
//
// with the expiry in Unix seconds, and an Ed25519 signature, in base64, of
// everything before the last colon.
type voucher struct {
	merchant, serial string
	value            money.Price
	expires          time.Time

	signed, signature []byte
}

// A serial becomes a file's name, so it has no separator and only one letter case.
var syntax = regexp.MustCompile(`^(([\w.-]{1,64}):([a-z0-9]{1,64}):([\d.]{1,30}):([A-Z]{3,8}):(\d{1,12})):([\w+/]{86}==)$`)

func parse(text string) (v voucher, err error) {
	parts := syntax.FindStringSubmatch(text)
	if parts == nil {
		return v, errors.New("a voucher is merchant:serial:amount:currency:expiry:signature")
	}
	expiry, _ := strconv.ParseInt(parts[6], 10, 64) // twelve digits always fit
	v = voucher{signed: []byte(parts[1]), merchant: parts[2], serial: parts[3], expires: time.Unix(expiry, 0)}
	if v.value, err = money.ParsePrice(parts[4], parts[5]); err != nil {
		return v, fmt.Errorf("the voucher's value: %w", err)
	}
	v.signature, err = base64.StdEncoding.DecodeString(parts[7])
	return v, err
}

func (v *voucher) issuedBy(issuer ed25519.PublicKey) bool {
	return ed25519.Verify(issuer, v.signed, v.signature)
}
