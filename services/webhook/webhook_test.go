package webhook

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/sqlite"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const testSecret = "whsec_SFVTSEhVU0hIVVNISFVTSEhVU0hIVVNI"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func configure(t *testing.T, lines ...string) (*Service, error) {
	s := new(Service)
	for _, line := range lines {
		if err := s.UnmarshalCaddyfile(caddyfile.NewTestDispenser("webhook " + line)); err != nil {
			return nil, err
		}
	}
	ctx, cancel := caddy.NewContext(caddy.Context{Context: t.Context()})
	t.Cleanup(cancel)
	return s, s.Provision(ctx)
}

func TestMistakesAreNamedAndSecretsAreNot(t *testing.T) {
	const url = "http://127.0.0.1:1/HUSH "
	for _, c := range []struct {
		want  string
		lines []string
	}{
		{"write: webhook URL SECRET", []string{url}},
		{"not a URL", []string{"HUSH " + testSecret}},
		{"openssl rand", []string{url + "whsec_HUSH"}},
		{"openssl rand", []string{url + "whsec_" + strings.Repeat("HUSH", 22)}},
		{"openssl rand", []string{url + strings.Repeat("HUSH", 8)}},
		{"NO_SUCH_VARIABLE", []string{url + "{env.NO_SUCH_VARIABLE}"}},
		{"sale.made", []string{url + testSecret + " {\nevents sales\n}"}},
		{"earlier one", []string{url + testSecret, url + testSecret}},
	} {
		_, err := configure(t, c.lines...)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "HUSH") {
			t.Errorf("%s: got %v, want %q", c.lines, err, c.want)
		}
	}
}

// rig is a sender, with a clock that only the test moves, and its receiver.
type rig struct {
	*sender
	t       *testing.T
	service *Service
	clock   atomic.Int64
	// endpoint refuses the order named "poison", and counts the others in accepted.
	endpoint fault.Point
	accepted atomic.Int64
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t}
	r.clock.Store(time.Now().UnixMilli())
	now := func() time.Time { return time.UnixMilli(r.clock.Load()) }
	server := httptest.NewServer(r.endpoint.Wrap(func(w http.ResponseWriter, req *http.Request) {
		if body, _ := io.ReadAll(req.Body); strings.Contains(string(body), "poison") {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		r.accepted.Add(1)
	}))
	t.Cleanup(server.Close)

	store, err := (&sqlite.Source{Path: filepath.Join(t.TempDir(), "journal.db")}).Open(t.Context())
	must(t, err)
	j := journal.New(store, now)
	t.Cleanup(func() { must(t, j.Close()) })
	must(t, j.Serve(t.Context()))
	p, err := pipeline.New(pipeline.Config{Site: "shop", Logger: zap.NewNop(), Now: now})
	must(t, err)
	p.Attach(j)

	r.service, err = configure(t, server.URL+" "+testSecret)
	must(t, err)
	must(t, r.service.Bind(p))
	must(t, r.service.Start(t.Context()))
	r.sender = newSender(p, r.service.Receivers[0])
	return r
}

func (r *rig) place(orders int, id string) {
	var docs []*journal.Document
	for range orders {
		notice := journal.Notice{
			Key: journal.NewID(r.pipeline.Now()), Site: "shop", Mode: r.pipeline.Mode(),
			Order: &journal.OrderChange{ID: id, Change: "placed"},
		}
		docs = append(docs, notice.Document(r.pipeline.Now()))
	}
	must(r.t, r.pipeline.Journal().Save(r.t.Context(), docs...))
}

// pass lets time pass, and has the sender do all that is then due.
func (r *rig) pass(d time.Duration) {
	r.t.Helper()
	r.clock.Add(d.Milliseconds())
	for pause := time.Duration(0); pause == 0; {
		var err error
		pause, err = r.step(r.t.Context())
		must(r.t, err)
	}
}

func (r *rig) expect(attempts int, accepted int64) {
	r.t.Helper()
	if r.endpoint.Count() != attempts || r.accepted.Load() != accepted {
		r.t.Fatalf("want %d attempts and %d accepted, got %d and %d", attempts, accepted, r.endpoint.Count(), r.accepted.Load())
	}
}

func (r *rig) expectCheck(detail string) {
	r.t.Helper()
	r.pass(saveEvery)
	if check := r.service.Check(r.t.Context())[0]; !strings.Contains(check.Detail, detail) {
		r.t.Errorf("want %q, got %+v", detail, check)
	}
}

func TestARefusedEventHoldsUpNoOtherAndIsGivenUp(t *testing.T) {
	r := newRig(t)
	r.place(1, "poison")
	r.pass(time.Second)
	r.place(3, "good")
	r.pass(900 * time.Millisecond)
	r.expect(4, 3)
	r.pass(100 * time.Millisecond)
	r.expect(5, 3)
	r.expectCheck("HTTP 400")
	r.pass(patience)
	r.pass(time.Hour)
	r.expect(6, 3)
	r.expectCheck("given up")
}

func TestADeadReceiversBacklogEndsAfterThreeDays(t *testing.T) {
	r := newRig(t)
	r.endpoint.Set(fault.Status(http.StatusBadGateway))
	r.place(1000, "old")
	r.pass(time.Second)
	r.expect(maxWaiting, 0)
	r.pass(48 * time.Hour)
	r.place(5, "recent")
	r.pass(25 * time.Hour)
	r.endpoint.Heal()
	r.pass(time.Hour)
	r.expect(3*maxWaiting+5, 5)
}

func TestAReceiverThatAsksForAPauseGetsIt(t *testing.T) {
	r := newRig(t)
	r.endpoint.Once(func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		w.Header().Set("Retry-After", "120")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	r.place(1, "first")
	r.pass(time.Second)
	r.place(1, "second")
	r.pass(119 * time.Second)
	r.expect(1, 0)
	r.pass(time.Second)
	r.expect(3, 2)
	r.expectCheck("no event is overdue")
}

func TestOneSenderAtATime(t *testing.T) {
	r := newRig(t)
	r.place(1, "first")
	r.pass(time.Second)
	r.pass(saveEvery)
	stalled := r.sender
	r.sender = newSender(r.pipeline, r.receiver)
	r.place(1, "second")
	r.pass(time.Second)
	r.expect(1, 1)
	r.pass(leaseTerm)
	r.expect(2, 2)
	if _, err := stalled.step(t.Context()); err == nil || r.endpoint.Count() != 2 {
		t.Errorf("a sender whose lease was taken went on: %v", err)
	}
}
