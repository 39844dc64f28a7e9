package pipeline

import (
	"io"
	"net/http"
)

// Screen is a guest that sells something which a path alone does not name.
type Screen interface {
	// Screen returns why a request that pass or exempt has matched may not go to
	// the backend, or nil. If it reads the body, it puts it back.
	Screen(*http.Request) *Problem
}

// Screen asks every guest that is one. What they read of the body counts against the memory budget.
func (p *Pipeline) Screen(caller *Caller) *Problem {
	if p.screens == nil {
		return nil
	}
	r := caller.HTTP
	body := &screenedBody{ReadCloser: r.Body, upload: caller.newUpload(caller.writer, r.Body, DefaultMaxBody)}
	if r.ContentLength != 0 {
		r.Body = body
	}
	defer body.endScreening()
	for _, screen := range p.screens {
		problem := screen.Screen(r)
		if body.upload.problem != nil {
			return body.upload.problem
		}
		if problem != nil {
			return problem
		}
	}
	return nil
}

// screenedBody is an upload while it is being screened. What is left of it then flows to the backend, and takes no room.
type screenedBody struct {
	io.ReadCloser
	upload   *upload
	screened bool
}

func (b *screenedBody) Read(into []byte) (int, error) {
	if b.screened {
		return b.ReadCloser.Read(into)
	}
	return b.upload.Read(into)
}

func (b *screenedBody) endScreening() {
	b.screened = true
	b.upload.end(b.upload.read)
}
