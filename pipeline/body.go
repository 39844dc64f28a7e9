package pipeline

import (
	"errors"
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/wire"
)

// ReadBody reads a request's body, for any adapter. A body over the limit is
// refused without being read, if its length was declared.
func ReadBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, *Problem) {
	if r.ContentLength == 0 || r.Body == nil {
		return nil, nil
	}
	var body []byte
	err := error(&http.MaxBytesError{Limit: limit})
	if r.ContentLength <= limit {
		body, err = wire.ReadAll(http.MaxBytesReader(w, r.Body, limit), r.ContentLength)
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, NewProblem(InputTooLarge, "The body is over the limit of %d bytes.", tooLarge.Limit)
	}
	if err != nil {
		return nil, NewProblem(InputInvalid, "The body broke off before its end.")
	}
	return body, nil
}
