package pipeline

import (
	"cmp"

	"github.com/go-json-experiment/json/jsontext"
)

// ReadMessage sets the input and the idempotency key of a request that came inside another
// protocol's JSON message, such as a tool call. Its Capability and Wire must be set.
func (r *Request) ReadMessage(input []byte) {
	var key []byte
	var err error
	if named := r.Wire.Meta[MetaIdempotencyKey]; named != nil && string(named) != "null" {
		if key, err = jsontext.AppendUnquote(nil, named); err != nil || len(key) == 0 { // ignoring it could charge a retry twice
			r.Input.Problem = NewProblem(InputInvalid, "%s must be a string.", MetaIdempotencyKey)
			return
		}
	}
	r.IdempotencyKey = cmp.Or(string(key), r.Wire.Header.Get(idempotencyHeader))
	if int64(len(input)) > r.Capability.MaxBody {
		r.Input.Problem = NewProblem(InputTooLarge, "The input is over the limit of %d bytes.", r.Capability.MaxBody)
		return
	}
	r.Input = JSONInput(input)
}
