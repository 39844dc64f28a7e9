package doctor

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/backend"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/sample"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	madeUpKey = "made-up-by-doctor"
	// maxKeyTrials bounds the requests that reach the backend.
	maxKeyTrials = 20
)

// keyTrial is a request for a priced route with a key that no customer has.
type keyTrial struct {
	method, path string
	header       http.Header
	query        url.Values
}

func (k keyTrial) probe() pipeline.Probe {
	probe := pipeline.Probe{Method: k.method, Path: k.path, Header: k.header.Clone()}
	if len(k.query) > 0 {
		probe.Path += "?" + k.query.Encode()
	}
	if k.method == http.MethodPost {
		probe.Header.Set("Content-Type", "application/json")
		probe.Body = "{}"
	}
	return probe
}

// checkExempt sends made-up keys that exempt lets through, and fails if the
// backend serves one. A backend that checks keys runs nothing for them.
func checkExempt(ctx context.Context, p *pipeline.Pipeline, c *client) []pipeline.Check {
	const (
		name   = "exempt"
		remedy = "have the backend refuse a key that it does not know with 401 or 403, or remove exempt"
	)
	var sent, refused int
	var doubt string
	for _, trial := range keyTrials(p) {
		if sent == maxKeyTrials {
			break
		}
		if !c.opens(ctx, trial) {
			continue
		}
		call := trial.method + " " + trial.path
		if !mayTry(trial.method) {
			if sent == 0 {
				doubt = "not checked: a made-up key is not tried on " + call + ", which could change something"
			}
			break
		}
		sent++
		res, err := c.sendThrough(ctx, trial.probe())
		switch {
		case err != nil:
			doubt = fmt.Sprintf("not checked: %s: %v", call, err)
		case res.status/100 == 2:
			served := fmt.Errorf("the backend served %s for a made-up key, unpaid", call)
			return []pipeline.Check{pipeline.Checked(name, "", served, remedy)}
		case res.status == http.StatusUnauthorized || res.status == http.StatusForbidden:
			refused++
		default:
			doubt = fmt.Sprintf("the backend answers %s to %s with a made-up key, so it may not check keys", res, call)
		}
	}
	if doubt != "" {
		return []pipeline.Check{warning(name, doubt, remedy)}
	}
	if refused > 0 {
		detail := fmt.Sprintf("the backend refuses made-up keys (%d tried)", refused)
		return []pipeline.Check{pipeline.Checked(name, detail, nil, "")}
	}
	return nil
}

// opens reports whether it is the trial's key that takes its request past the gateway.
func (c *client) opens(ctx context.Context, trial keyTrial) bool {
	passes := func(probe pipeline.Probe) bool {
		res, err := c.send(ctx, probe)
		return err == nil && res.status == pipeline.ProbeStopped
	}
	return passes(trial.probe()) && !passes(pipeline.Probe{Method: trial.method, Path: trial.path})
}

// mayTry leaves out the methods that need no input to destroy something.
func mayTry(method string) bool { return method == http.MethodGet || method == http.MethodPost }

// keyTrials lists the trials of every priced route, the most harmless first.
func keyTrials(p *pipeline.Pipeline) []keyTrial {
	site, ok := p.Backend().(*backend.Backend)
	if !ok {
		return nil
	}
	var gets, posts, others []keyTrial
	for _, capability := range p.Capabilities() {
		if capability.Free() || capability.Route.IsZero() || capability.Backend.IsZero() {
			continue
		}
		path, _ := capability.Route.Expand(func(string) string { return "1" }) // which is a plain segment
		for _, set := range site.Exempt(capability) {
			for _, key := range []string{madeUpKey, ""} {
				trial, ok := satisfy(set, key)
				if !ok {
					continue
				}
				trial.method = strings.Replace(capability.Route.Method, "*", http.MethodGet, 1)
				trial.path = path
				switch trial.method {
				case http.MethodGet:
					gets = append(gets, trial)
				case http.MethodPost:
					posts = append(posts, trial)
				default:
					others = append(others, trial)
				}
			}
		}
	}
	return slices.Concat(gets, posts, others)
}

// satisfy makes up the headers and the query that the matchers ask for, with the
// key in place of a wildcard. It reports false if they admit nothing made up:
// then the matchers themselves hold the secret, or go by the caller's address.
func satisfy(set caddyhttp.MatcherSet, key string) (trial keyTrial, ok bool) {
	trial = keyTrial{header: http.Header{}, query: url.Values{}}
	for _, matcher := range set {
		switch m := matcher.(type) {
		case *caddyhttp.MatchRemoteIP, *caddyhttp.MatchClientIP:
			return trial, false
		case *caddyhttp.MatchHeader:
			ok = fill(*m, key, trial.header.Set) || ok
		case *caddyhttp.MatchQuery:
			ok = fill(*m, key, trial.query.Set) || ok
		case *caddyhttp.MatchHeaderRE:
			for name, re := range *m {
				if value := madeUpMatch(re.Pattern); value != "" && key != "" {
					trial.header.Set(name, value)
					ok = true
				}
			}
		}
	}
	return trial, ok
}

// fill sets a value for each name's patterns, and reports whether any of them is made up.
func fill(patterns map[string][]string, key string, set func(name, value string)) (madeUp bool) {
	for name, values := range patterns {
		wild := slices.IndexFunc(values, func(value string) bool { return strings.Contains(value, "*") })
		switch {
		case wild >= 0:
			set(name, strings.ReplaceAll(values[wild], "*", key))
			madeUp = true
		case len(values) > 0:
			set(name, values[0])
		case values != nil: // the header need only be there
			set(name, key)
			madeUp = true
		}
	}
	return madeUp
}

// madeUpMatch returns text that a regular expression matches without spelling it out, or "".
func madeUpMatch(pattern string) string {
	spelledOut := sample.Regexp(pattern, "b2B")
	for _, text := range sample.Regexp(pattern, "a1A") {
		if !slices.Contains(spelledOut, text) {
			return text
		}
	}
	return ""
}
