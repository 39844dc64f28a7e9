package x402

import (
	"encoding/base64"
	"errors"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func TestGuestsExtendTheChallenge(t *testing.T) {
	const signIn = `{"info":{"nonce":"abc"}}`
	text := func(size int) []byte { return []byte(`"` + strings.Repeat("x", size) + `"`) }
	offer := newShop(t, "network base-sepolia\nbazaar on").offer(t, pipeline.Capability{}, pipeline.Authorization)
	extend := func(carrier pipeline.Carrier, extensions ...pipeline.Extension) (to pipeline.Wire) {
		c := pipeline.Challenge{Ticket: ticket, Problem: pipeline.NewProblem(pipeline.PaymentRequired, "Pay."), Extensions: extensions}
		return answer(offer, call(carrier, "https://shop.example/verify"), c)
	}
	decode := func(to pipeline.Wire) []byte {
		header, _ := base64.StdEncoding.DecodeString(to.Header.Get(challengeHeader))
		return header
	}

	guests := []pipeline.Extension{
		{Protocol: "x402", Name: "too-large", Value: text(maxChallenge)},
		{Protocol: "x402", Name: "sign-in-with-x", Value: []byte(signIn)},
		{Protocol: "x402", Name: "sign-in-with-x", Value: []byte(`"second"`)},
		{Protocol: "mpp", Name: "foreign", Value: []byte(`{}`)},
		{Protocol: "x402", Name: "broken", Value: []byte(`{`)},
		{Protocol: "x402", Name: ticketExtension, Value: []byte(`{}`)},
		{Protocol: "x402", Name: bazaarExtension, Value: []byte(`"defaced"`)},
	}
	inMetadata := extend(pipeline.Metadata, guests...)
	for place, document := range map[string][]byte{
		"header":   decode(extend(pipeline.Headers, guests...)),
		"metadata": inMetadata.Meta[ChallengeKey],
		"body":     pipeline.NewProblem(pipeline.PaymentRequired, "").Document(inMetadata.Body),
	} {
		if at(document, "extensions", "sign-in-with-x") != signIn || at(document, "extensions", ticketExtension, "info", "ticket") != `"`+ticket+`"` {
			t.Errorf("%s: %s", place, document)
		}
		for _, unwanted := range []string{"too-large", "foreign", "broken", "defaced"} {
			if strings.Contains(string(document), unwanted) {
				t.Errorf("%s has %s: %.600s", place, unwanted, document)
			}
		}
	}

	large := decode(extend(pipeline.Headers, pipeline.Extension{Protocol: "x402", Name: "large", Value: text(4600)}))
	if at(large, "extensions", "large") == "" || at(large, "extensions", bazaarExtension) != "" {
		t.Errorf("the listing did not give way: %s", large)
	}
	if next := decode(extend(pipeline.Headers)); at(next, "extensions", "large") != "" || at(next, "extensions", bazaarExtension) == "" {
		t.Errorf("a later challenge is %s", next)
	}
}

// The facilitator's request holds a buyer's extensions one level deeper than the payment did.
func TestDeepestExtensionIsTheBuyersFault(t *testing.T) {
	const depth = 10_000 - 2 // the decoder's limit, less the payment and its extensions
	s := newShop(t, "network base-sepolia")
	req := paying(paymentV2(payload(200), `"deep":`+strings.Repeat("[", depth)+strings.Repeat("]", depth)))
	proof, err := s.Decode(req)
	if err != nil {
		t.Fatal(err)
	}
	_, err = s.offer(t, pipeline.Capability{}, pipeline.Authorization).Verify(t.Context(), req, proof)
	if err == nil || errors.Is(err, pipeline.ErrUnavailable) || !strings.Contains(err.Error(), "nested too deeply") {
		t.Error(err)
	}
}
