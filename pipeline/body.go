package pipeline

import (
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Checking a body can take thirty times its size in memory, and comes before
// payment. So large bodies take turns, and a crowd of them cannot exhaust the process.
const (
	largeBody     = 64 << 10
	checkedAtOnce = 64 << 20
)

var turns = semaphore.NewWeighted(checkedAtOnce)

// ReadBody reads the request's body, for any adapter. A body over the limit is
// refused without being read, if its length was declared. A large one then waits
// for its turn to be checked, which lasts until EndTurn.
func (c *Caller) ReadBody(w http.ResponseWriter, limit int64) ([]byte, *Problem) {
	r := c.HTTP
	if r.ContentLength == 0 || r.Body == nil {
		return nil, nil
	}
	var body []byte
	var err error
	if r.ContentLength <= limit {
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	} else {
		err = &http.MaxBytesError{Limit: limit}
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, NewProblem(InputTooLarge, "The body is over the limit of %d bytes.", tooLarge.Limit)
	}
	if err != nil {
		return nil, NewProblem(InputInvalid, "The body broke off before its end.")
	}
	if len(body) > largeBody {
		weight := min(int64(len(body)), checkedAtOnce/2)
		if turns.Acquire(r.Context(), weight) != nil {
			return nil, NewProblem(Unavailable, "The gateway is busy with other large requests.")
		}
		c.endTurn = sync.OnceFunc(func() { turns.Release(weight) })
	}
	return body, nil
}

// EndTurn lets the next large body be checked. The gateway calls it before it
// waits on a provider or the backend, and when the endpoint returns.
func (c *Caller) EndTurn() {
	if c != nil && c.endTurn != nil {
		c.endTurn()
	}
}

// ContentType is a body's label.
type ContentType struct {
	// MediaType and Charset are in lower case.
	MediaType, Charset string
	Boundary           string
}

// ParseContentType reads a Content-Type header. After an error it still has the media type, if that much could be read.
func ParseContentType(header string) (ContentType, error) {
	if header == JSONBody {
		return ContentType{MediaType: JSONBody}, nil
	}
	mediaType, parameters, err := mime.ParseMediaType(header)
	return ContentType{mediaType, strings.ToLower(parameters["charset"]), parameters["boundary"]}, err
}

// UTF8 reports whether text under this label is read as UTF-8.
func (t ContentType) UTF8() bool {
	return slices.Contains([]string{"", "utf-8", "utf8", "us-ascii"}, t.Charset)
}
