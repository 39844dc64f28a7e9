package ratelimit

import (
	"context"
	"encoding/hex"
	"errors"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	payerKind = "known-payer"
	// payerKnownFor is how long a payer stays known after paying.
	payerKnownFor = 90 * 24 * time.Hour
	// senderVar is the variable of Caddy's in which Vouch names a request's sender.
	senderVar = "agent_commerce.sender"
)

// Vouch says that a request has proved to come from a party that the merchant has configured,
// such as a checkout's platform. That party is then the known sender of the request's proofs.
func Vouch(caller *pipeline.Caller, sender string) {
	caddyhttp.SetVar(caller.HTTP.Context(), senderVar, sender)
}

func vouchedFor(caller *pipeline.Caller) string {
	sender, _ := caddyhttp.GetVar(caller.HTTP.Context(), senderVar).(string)
	return sender
}

// knownSender names who sent a proof, if that is certain and the site knows them. Otherwise it
// returns "". It can cost a signature check and a few reads, and never asks a provider.
func (s *Service) knownSender(caller *pipeline.Caller, proof pipeline.Proof) string {
	if sender := vouchedFor(caller); sender != "" || proof == nil {
		return sender
	}
	identity := proof.Identity()
	if identity.Sender == nil {
		return ""
	}
	ctx := caller.HTTP.Context()
	payer, certain := s.senderOf(ctx, identity)
	// A standing credential has no replay key, and is authentic only if this site has issued it.
	standing := len(identity.ReplayKeys) == 0
	if certain && (standing || s.notes.has(ctx, payerNote(payer))) {
		return payer
	}
	return ""
}

// senderOf names a proof's payer, and says whether it is certain that they sent it themselves.
// Anyone can copy a used proof from the chain, signature and all, so only its ticket shows that.
func (s *Service) senderOf(ctx context.Context, identity pipeline.Identity) (payer string, certain bool) {
	if len(identity.ReplayKeys) == 0 {
		return identity.Sender(ctx)
	}
	claim, err := s.pipeline.Journal().Claim(ctx, identity.ReplayKeys[0])
	if errors.Is(err, journal.ErrNotFound) {
		return identity.Sender(ctx)
	}
	if err != nil || !identity.Ticket.CameWith(claim) {
		return "", false
	}
	tx, err := s.pipeline.Journal().Transaction(ctx, claim.TransactionID)
	if err != nil {
		return "", false
	}
	return tx.Payment.Sender(), true
}

// payerNote says that a payer has paid at this site.
func payerNote(payer string) note {
	return note{kind: payerKind, id: hex.EncodeToString(journal.Key("payer", payer)[:16]), lifetime: payerKnownFor}
}

// proofInHeaders returns the proof in a request's headers, or nil, without reading the body.
// As in the pipeline, a proof made for this call comes before a standing credential.
func (s *Service) proofInHeaders(c *pipeline.Capability, caller *pipeline.Caller) (standing pipeline.Proof) {
	req := &pipeline.Request{
		Capability: c, Caller: caller, Carrier: pipeline.Headers, Wire: pipeline.Wire{Header: caller.HTTP.Header},
	}
	for _, rail := range s.pipeline.Config().Rails {
		proof, err := rail.Decode(req)
		switch {
		case err != nil:
			return nil
		case proof == nil:
		case len(proof.Identity().ReplayKeys) > 0:
			return proof
		default:
			standing = proof
		}
	}
	return standing
}
