package discovery

import (
	"context"
	"database/sql"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

type brokenStore struct{ journal.Store }

func (brokenStore) Query(context.Context, string, ...any) (*sql.Rows, error) {
	return nil, sql.ErrConnDone
}

func TestNotReadyWithoutTheJournal(t *testing.T) {
	p, err := pipeline.New(pipeline.Config{})
	if err != nil {
		t.Fatal(err)
	}
	p.Attach(journal.New(brokenStore{}, time.Now))
	w := httptest.NewRecorder()
	(&Service{pipeline: p}).health(w, &pipeline.Caller{HTTP: httptest.NewRequest(http.MethodGet, "/", nil)})
	if w.Code != http.StatusServiceUnavailable {
		t.Fatalf("%d %s", w.Code, w.Body)
	}
}
