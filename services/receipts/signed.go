package receipts

import (
	"encoding/base64"
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// signedType is the typ of a signed receipt.
const signedType = "agent-commerce-receipt+jwt"

// signed is a receipt with what ties it to one call. Digests are SHA-256 in base64url.
type signed struct {
	Issuer       string          `json:"iss"`
	IssuedAt     int64           `json:"iat"`
	Receipt      journal.Receipt `json:"receipt"`
	InputDigest  string          `json:"inputDigest"`
	ResultDigest string          `json:"resultDigest,omitzero"`
}

// writeSigned signs the receipt as it stands now. No paid call waits for this.
func (s *Service) writeSigned(w http.ResponseWriter, tx *journal.Transaction) error {
	claims := signed{
		Issuer: tx.Site, IssuedAt: s.pipeline.Now().Unix(), Receipt: tx.Receipt(),
		InputDigest: base64.RawURLEncoding.EncodeToString(tx.InputDigest),
	}
	if tx.Payment.Status == journal.Settled || tx.Payment.Status == journal.Refunded || tx.Delivery.Written() {
		// The digest of a withheld result would give a short one away.
		claims.ResultDigest = base64.RawURLEncoding.EncodeToString(tx.Execution.ResultDigest)
	}
	token, err := s.keys.JWT(signedType, claims)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/jose")
	_, _ = w.Write([]byte(token)) // fails only if the caller has left
	return nil
}
