package fault

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

// Fault handles a request in place of work, the real handler, which it may call.
type Fault func(w http.ResponseWriter, r *http.Request, work http.HandlerFunc)

// Status answers with an error status, and does no work.
func Status(status int) Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		http.Error(w, "injected fault: "+http.StatusText(status), status)
	}
}

// Answer answers with a body labelled as JSON, and does no work.
func Answer(status int, body string) Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// Drop closes the connection, and does no work.
func Drop(http.ResponseWriter, *http.Request, http.HandlerFunc) {
	panic(http.ErrAbortHandler)
}

// Hang stays silent until the caller gives up, and does no work.
func Hang(w http.ResponseWriter, r *http.Request, work http.HandlerFunc) {
	<-r.Context().Done()
	Drop(w, r, work)
}

// Cut begins a successful answer and breaks off in its body.
func Cut(w http.ResponseWriter, r *http.Request, work http.HandlerFunc) {
	Answer(http.StatusOK, `{"unfinished":"`)(w, r, work)
	_ = http.NewResponseController(w).Flush()
	Drop(w, r, work)
}

// Delay waits, then works and answers, even if the caller has left.
func Delay(d time.Duration) Fault {
	return func(w http.ResponseWriter, r *http.Request, work http.HandlerFunc) {
		time.Sleep(d)
		work(w, detach(r))
	}
}

// Hold is a Delay that lasts until release is called.
func Hold() (hold Fault, release func()) {
	released := make(chan struct{})
	return func(w http.ResponseWriter, r *http.Request, work http.HandlerFunc) {
		<-released
		work(w, detach(r))
	}, sync.OnceFunc(func() { close(released) })
}

// WorkThen does the work and hides its answer behind another fault.
// WorkThen(Drop) settles and loses the answer; WorkThen(Hang) settles and hangs.
func WorkThen(then Fault) Fault {
	return func(w http.ResponseWriter, r *http.Request, work http.HandlerFunc) {
		work(httptest.NewRecorder(), detach(r))
		then(w, r, work)
	}
}

// WorkLate answers with another fault now, and does the work after d.
func WorkLate(d time.Duration, now Fault) Fault {
	return func(w http.ResponseWriter, r *http.Request, work http.HandlerFunc) {
		late := detach(r)
		time.AfterFunc(d, func() { work(httptest.NewRecorder(), late) })
		now(w, r, work)
	}
}

// detach copies a request, body and all, so that work depends on neither the caller nor another fault.
func detach(r *http.Request) *http.Request {
	detached := r.Clone(context.WithoutCancel(r.Context()))
	detached.Body, _ = r.GetBody() // set by Point.Wrap, and never fails
	return detached
}
