package delivery

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

// hastyClient hangs up once it has so many bytes. As in Go's server, the flush that gave it them fails.
type hastyClient struct {
	*httptest.ResponseRecorder
	leavesAt int
}

func (c hastyClient) FlushError() error {
	if c.Body.Len() >= c.leavesAt {
		return errors.New("client disconnected")
	}
	return nil
}

func TestOnlyABuyerWhoLeavesEarlyFailsAWrite(t *testing.T) {
	const result = "a whole result"
	for leavesAt := range len(result) + 1 {
		client := hastyClient{httptest.NewRecorder(), leavesAt}
		w := &Writer{ResponseWriter: client}
		w.KeepLastByte()
		w.Header().Set("Content-Length", "14")
		_, first := io.WriteString(w, result[:5])
		_, second := io.WriteString(w, result[5:])
		err := errors.Join(first, second, http.NewResponseController(w).Flush())

		hasAll := leavesAt == len(result)
		if hasAll != (err == nil) || hasAll && client.Body.String() != result {
			t.Errorf("a client that leaves after %d bytes got %q, and the error is %v", leavesAt, client.Body, err)
		}
	}
}
