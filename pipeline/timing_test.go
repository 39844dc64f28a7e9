package pipeline_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// scripted is the model's world with no faults, one payer, and a backend that the test writes.
type scripted struct {
	*model
	backend func(context.Context, http.ResponseWriter) error
}

const scriptedIdle = 200 * time.Millisecond

func newScripted(t *testing.T) *scripted {
	s := &scripted{model: newModel(t, 0, (*world).rail)}
	s.calm = true
	var err error
	s.pipeline, err = pipeline.New(*s.pipeline.Config())
	must(t, err)
	must(t, s.pipeline.Register(&pipeline.Capability{
		ID: "report", Backend: route.MustParse(http.MethodGet, "/report"), Executor: s, IdleTimeout: scriptedIdle,
		Prices: []money.Price{{Amount: money.Unit, Currency: "USDC"}},
	}))
	must(t, s.pipeline.Seal())
	s.restart()
	return s
}

func (s *scripted) Execute(ctx context.Context, _ *pipeline.Run, w http.ResponseWriter) error {
	return s.backend(ctx, w)
}

func (s *scripted) answer(status int, body string) {
	s.backend = func(_ context.Context, w http.ResponseWriter) error {
		w.WriteHeader(status)
		_, err := fmt.Fprint(w, body)
		return err
	}
}

// buy calls with a fresh proof. sent is what becomes of sending the answer.
func (s *scripted) buy(stream http.ResponseWriter, sent error) *pipeline.Outcome {
	p := &proof{world: s.world, order: new(order), nonce: strconv.Itoa(len(s.proofs)), payer: "payer", expires: s.now.Add(time.Minute)}
	s.proofs[p.nonce] = p
	out := s.pipeline.Call(&pipeline.Request{
		Capability: s.pipeline.Capability("report"), Input: pipeline.JSONInput([]byte(`{}`)),
		Caller: &pipeline.Caller{HTTP: new(http.Request)}, Wire: pipeline.Wire{Header: http.Header{"Nonce": {p.nonce}}},
		Stream: func(*pipeline.Outcome) http.ResponseWriter { return stream },
	})
	out.Finish(sent)
	must(s.t, s.pipeline.Journal().Close()) // waits for the delivery's record
	return out
}

type slowBuyer struct{ *httptest.ResponseRecorder }

func (slowBuyer) Flush() { time.Sleep(2 * scriptedIdle) }

// On synctest's clock, only the buyer takes any time.
func TestASlowBuyerIsNotTheBackendsTimeout(t *testing.T) { synctest.Test(t, testASlowBuyer) }

func testASlowBuyer(t *testing.T) {
	s := newScripted(t)
	s.backend = func(_ context.Context, w http.ResponseWriter) error {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = fmt.Fprint(w, "data: 1\n\n")
		return http.NewResponseController(w).Flush()
	}
	if out := s.buy(slowBuyer{httptest.NewRecorder()}, nil); out.Problem != nil || !out.Streamed {
		t.Errorf("got %+v", out.Problem)
	}
}

func TestAStaleResultStaysStaleAfterAFailedRun(t *testing.T) {
	s := newScripted(t)
	s.answer(http.StatusOK, "yesterday's")
	first := s.buy(nil, errDisk)
	s.now = s.now.Add(20 * time.Hour)
	s.answer(http.StatusInternalServerError, "")
	if out := s.buy(nil, nil); out.Problem == nil {
		t.Fatalf("got %q", out.Result.Body)
	}
	s.answer(http.StatusOK, "today's")
	if out := s.buy(nil, nil); out.Problem != nil || string(out.Result.Body) != "today's" || out.Transaction.ID != first.Transaction.ID {
		t.Errorf("got %+v, %+v", out.Problem, out.Result)
	}
}
