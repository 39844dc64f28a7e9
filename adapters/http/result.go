package http

import (
	"bytes"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

var errEndUnsent = errors.New("the buyer has not asked for the end of the result")

// writeResult sends a held result, and reports whether it left this process.
func writeResult(w http.ResponseWriter, r *http.Request, out *pipeline.Outcome) error {
	result := out.Result
	if out.Replayed && wantsRange(r, result) {
		return writeRange(w, r, result)
	}

	if result.HasTrailers() {
		delete(w.Header(), "Content-Length") // HTTP/1.1 has trailers only after chunks
	} else if r.Method != http.MethodHead && result.Status != http.StatusNoContent {
		w.Header()["Content-Length"] = []string{strconv.Itoa(len(result.Body))}
	}
	w.WriteHeader(result.Status)
	if len(result.Body) > 0 {
		if _, err := w.Write(result.Body); err != nil {
			return err
		}
	} else if pipeline.IsGRPC(result.Header.Get("Content-Type")) && !result.HasTrailers() {
		return nil // the status is in the head, which must end the stream, and a flush would leave that open
	}
	return http.NewResponseController(w).Flush()
}

func writeProblem(w http.ResponseWriter, req *pipeline.Request, out *pipeline.Outcome) {
	members := out.Wire.Body
	if explainer := req.Capability.Explainer; explainer != nil {
		members = append(members, explainer.Explain(req, out.Problem)...)
	}
	if out.Problem.Lasting { // OpenAI's and Anthropic's clients would have the backend do the work twice more
		w.Header().Set("X-Should-Retry", "false")
	}
	out.Problem.Write(w, members...)
}

// wantsRange reports whether the request asks for one part of the result. A server may ignore a request for several.
func wantsRange(r *http.Request, result *pipeline.Result) bool {
	ranges := r.Header.Get("Range")
	isOne := strings.HasPrefix(ranges, "bytes=") && !strings.Contains(ranges, ",")
	return isOne && r.Method == http.MethodGet && result.Status == http.StatusOK && !result.HasTrailers()
}

// writeRange sends part of a stored result. Only its end completes the delivery, so
// a buyer who fetches it in pieces does not pay for the second.
func writeRange(w http.ResponseWriter, r *http.Request, result *pipeline.Result) error {
	// Other conditions would get the buyer a 304 or a 412, which a paid call never gives.
	asked := &http.Request{Method: r.Method, Header: http.Header{"Range": r.Header["Range"], "If-Range": r.Header["If-Range"]}}
	modified, _ := http.ParseTime(result.Header.Get("Last-Modified")) // without one, no date matches
	delete(w.Header(), "Content-Length")
	body := bytes.NewReader(result.Body)
	part := &partWriter{ResponseWriter: w}
	http.ServeContent(part, asked, "", modified, body)

	if part.err != nil {
		return part.err
	}
	if err := http.NewResponseController(w).Flush(); err != nil {
		return err
	}
	if body.Len() > 0 {
		return errEndUnsent
	}
	return nil
}

// partWriter keeps the error that http.ServeContent drops.
type partWriter struct {
	http.ResponseWriter
	err error
}

func (w *partWriter) Write(data []byte) (int, error) {
	n, err := w.ResponseWriter.Write(data)
	if err != nil {
		w.err = err
	}
	return n, err
}
