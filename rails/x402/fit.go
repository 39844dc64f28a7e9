package x402

import (
	"encoding/base64"
	"unicode/utf8"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Fit implements pipeline.Fitter. The header gets the fullest listing that there is room for. If even
// the barest is too long, the description is cut, then the identifier's schema, then the listing goes, and
// then guests' extensions. The answer's body and the facilitator get the whole description in any case.
func (o *offer) Fit(req *pipeline.Request, c pipeline.Challenge, spare int, to *pipeline.Wire) {
	written := to.Header.Get(challengeHeader)
	versions := o.listingsFor(req)
	if written == "" || spare >= 0 && versions == nil {
		return
	}
	room := base64.StdEncoding.DecodedLen(max(0, len(written)+spare))

	required := o.challenge(o.options(), req, c)
	size := len(encode(required))
	if len(versions) > 0 {
		listing := versions.within(room - size - listingKey)
		if listing == nil {
			listing = versions[len(versions)-1]
		}
		required.Extensions[bazaarExtension] = listing
	}
	if required.writeWithin(room, to) {
		return
	}
	required.Extensions[identifierExtension] = briefIdentifierDeclaration
	if required.writeWithin(room, to) {
		return
	}
	delete(required.Extensions, bazaarExtension)
	if required.writeWithin(room, to) {
		return
	}
	required.Extensions = ownExtensions(o.options(), c.Ticket)
	required.Extensions[identifierExtension] = briefIdentifierDeclaration
	if required.writeWithin(room, to) {
		return
	}
	required.Resource.Description = ""
	required.writeWithin(room+overdraft, to) // if the offers alone are far too long, cutting gains nothing
}

// overdraft is how far the barest challenge may reach, in bytes of JSON, into the room that is kept
// for the answer's other headers. They seldom need it all, and the whole challenge would surely not fit.
const overdraft = 192

// writeWithin replaces the header, if the challenge fits in so many bytes of JSON once its description is cut.
func (r paymentRequired) writeWithin(room int, to *pipeline.Wire) bool {
	document := encode(r)
	if excess := len(document) - room; excess > 0 {
		r.Resource.Description = shorten(r.Resource.Description, excess)
		document = encode(r)
	}
	if len(document) > room {
		return false
	}
	to.Header.Set(challengeHeader, base64.StdEncoding.EncodeToString(document))
	return true
}

// shorten takes at least so many bytes off the end of a text, or all of them.
func shorten(text string, bytes int) string {
	const ellipsis = "…"
	end := len(text) - bytes - len(ellipsis)
	if end <= 0 {
		return ""
	}
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + ellipsis
}

// HeaderBytes implements pipeline.Sizer.
func (o *offer) HeaderBytes(req *pipeline.Request, c pipeline.Challenge) int {
	required := o.challenge(o.allOptions(), req, c)
	required.Resource.Description = ""
	required.Extensions[identifierExtension] = briefIdentifierDeclaration
	line := pipeline.HeaderLineBytes(challengeHeader, base64.StdEncoding.EncodeToString(encode(required)))
	return line - base64.StdEncoding.EncodedLen(overdraft) // the pipeline has counted that room already
}

var (
	_ pipeline.Fitter  = (*offer)(nil)
	_ pipeline.Readier = (*offer)(nil)
	_ pipeline.Sizer   = (*offer)(nil)
)
