package ratelimit

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// tokenRail finds a standing credential in the header Token. Only "good" is authentic.
type tokenRail struct{ pipeline.Rail }

type tokenProof struct {
	pipeline.Proof
	token string
}

func (tokenRail) Info() pipeline.RailInfo { return pipeline.RailInfo{Name: "token"} }

func (tokenRail) Decode(req *pipeline.Request) (pipeline.Proof, error) {
	return tokenProof{token: req.Wire.Header.Get("Token")}, nil
}

func (p tokenProof) Identity() pipeline.Identity {
	return pipeline.Identity{Sender: func(context.Context) (string, bool) { return p.token, p.token == "good" }}
}

func TestABodyIsRefusedOnlyIfItsCallWouldBe(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	p, err := pipeline.New(pipeline.Config{Rails: []pipeline.Rail{tokenRail{}}})
	must(err)
	s := &Service{Limits: Limits{Unpaid: perMinute(1), FailedProofs: perMinute(1)}}
	must(p.Bind(s))
	s.buckets, _ = stopped(10)
	price, err := money.ParsePrice("1", "USDC")
	must(err)
	sell := func(id string) *pipeline.Capability {
		c := &pipeline.Capability{ID: id, Route: route.MustParse(http.MethodPost, "/"+id), Prices: []money.Price{price}}
		must(p.Register(c))
		must(p.Handle(pipeline.Endpoint{Route: c.Route, Capability: c}))
		return c
	}
	expect := func(path, token string, admitted bool) {
		t.Helper()
		caller := &pipeline.Caller{IP: "192.0.2.1", HTTP: httptest.NewRequest(http.MethodPost, path, nil)}
		caller.HTTP.Header.Set("Token", token)
		if problem := s.AdmitBody(caller, token != ""); (problem == nil) != admitted {
			t.Errorf("%s with the token %q: %v", path, token, problem)
		}
	}

	sell("limited")
	for range 3 { // asking spends nothing
		expect("/limited", "", true)
		expect("/limited", "bad", true)
	}
	s.buckets.take(from(s.FailedProofs, "192.0.2.1"))
	expect("/limited", "", true)
	s.buckets.take(from(s.Unpaid, "192.0.2.1"))
	for _, path := range []string{"/limited", "/shared"} {
		expect(path, "", false)
		expect(path, "bad", false)
		expect(path, "good", true)
	}

	off := &Rate{Off: true}
	s.Override(sell("open"), Limits{Unpaid: off, FailedProofs: off})
	expect("/open", "bad", true)
	expect("/shared", "bad", true)
	expect("/limited", "bad", false)
}
