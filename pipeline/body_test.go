package pipeline

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestLargeBodiesTakeTurns(t *testing.T) {
	read := func(size int) (*Caller, *Problem) {
		ctx, cancel := context.WithCancel(t.Context())
		r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", bytes.NewReader(make([]byte, size)))
		if size < DefaultMaxBody { // give up rather than wait
			defer time.AfterFunc(time.Second, cancel).Stop()
		}
		defer cancel()
		caller := &Caller{HTTP: r}
		t.Cleanup(caller.EndTurn)
		_, problem := caller.ReadBody(httptest.NewRecorder(), DefaultMaxBody)
		return caller, problem
	}
	first, _ := read(DefaultMaxBody)
	if _, problem := read(DefaultMaxBody); problem != nil {
		t.Errorf("a second large body waited: %v", problem)
	}
	if _, problem := read(largeBody); problem != nil {
		t.Errorf("a small body waited: %v", problem)
	}
	if _, problem := read(largeBody + 1); problem == nil || problem.Code != Unavailable {
		t.Errorf("a third large body was let in: %v", problem)
	}
	first.EndTurn()
	if _, problem := read(DefaultMaxBody); problem != nil {
		t.Errorf("a turn was not passed on: %v", problem)
	}
}
