package backend

import "net/http"

// answer notes whether the backend has begun to answer, and decodes a body that it has compressed.
type answer struct {
	http.ResponseWriter
	decodes bool

	begun    bool
	decoding *decoding
}

func (a *answer) WriteHeader(status int) {
	if !a.begun && status >= http.StatusOK {
		a.begun = true
		a.beginDecoding()
	}
	a.ResponseWriter.WriteHeader(status)
}

func (a *answer) beginDecoding() {
	header := a.Header()
	codings := codingsOf(header)
	if !a.decodes || codings == nil {
		return
	}
	header.Del("Content-Encoding")
	header.Del("Content-Length")
	a.decoding = newDecoding(codings, a.ResponseWriter)
}

func (a *answer) Write(data []byte) (int, error) {
	if !a.begun {
		a.WriteHeader(http.StatusOK)
	}
	if a.decoding != nil {
		return a.decoding.Write(data)
	}
	return a.ResponseWriter.Write(data)
}

// end fails if a compressed body is incomplete.
func (a *answer) end() error {
	if a.decoding == nil {
		return nil
	}
	return a.decoding.Close()
}

func (a *answer) Unwrap() http.ResponseWriter { return a.ResponseWriter }
