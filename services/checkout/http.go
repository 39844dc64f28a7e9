package checkout

import (
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// MaxBody is the largest request that a checkout reads, in bytes.
const MaxBody = 64 << 10

// Encode returns one of our own types as JSON, the same bytes every time.
func Encode(value any) []byte {
	text, err := json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(err) // a type that cannot be encoded is a fault of the program
	}
	return text
}

// WriteJSON sends a JSON answer, which no cache may keep unless its headers say so already.
func WriteJSON(w http.ResponseWriter, status int, body []byte) {
	h := w.Header()
	h.Set("Content-Type", "application/json")
	h.Set("Content-Length", strconv.Itoa(len(body)))
	if h.Get("Cache-Control") == "" {
		h.Set("Cache-Control", "no-store")
	}
	w.WriteHeader(status)
	_, _ = w.Write(body) // a caller who misses it repeats the request
}
