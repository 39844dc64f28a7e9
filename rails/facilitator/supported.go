package facilitator

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	// refreshEvery is how old an answer from /supported may get before it is asked for again.
	refreshEvery = 5 * time.Minute
	// retryEvery is the pause after a failure to get one.
	retryEvery = 2 * time.Second
	// firstAnswerWait is how long after the first attempt began a request may still wait for it.
	firstAnswerWait = 5 * time.Second
)

// Support is a facilitator's answer to /supported. It is shared, so nobody may change it.
// A nil Support supports nothing.
type Support struct {
	Kinds []Kind `json:"kinds"`
	// Signers lists the facilitator's own addresses, by CAIP-2 id or by a pattern such as "solana:*".
	Signers    map[string][]string `json:"signers"`
	Extensions []string            `json:"extensions"`
}

// Kind is one combination that a facilitator can settle.
type Kind struct {
	Version int    `json:"x402Version"`
	Scheme  string `json:"scheme"`
	Network string `json:"network"`
	// Extra is an object whose members depend on the mechanism. It may be absent.
	Extra jsontext.Value `json:"extra,omitzero"`
}

// Kind finds the x402 version 2 kind for a scheme on a CAIP-2 network.
func (s *Support) Kind(scheme, network string) (Kind, bool) {
	if s == nil {
		return Kind{}, false
	}
	for _, name := range namesOf(network) {
		for _, kind := range s.Kinds {
			if kind.Version == 2 && kind.Scheme == scheme && kind.Network == name {
				return kind, true
			}
		}
	}
	return Kind{}, false
}

// SignersOn lists the facilitator's addresses on a CAIP-2 network.
func (s *Support) SignersOn(network string) []string {
	if s == nil {
		return nil
	}
	var signers []string
	for _, name := range namesOf(network) {
		signers = append(signers, s.Signers[name]...)
	}
	return signers
}

// HasExtension reports whether the facilitator lists an extension.
func (s *Support) HasExtension(name string) bool {
	return s != nil && slices.Contains(s.Extensions, name)
}

// namesOf returns a network's id, and the pattern for its whole family.
func namesOf(network string) [2]string {
	family, _, _ := strings.Cut(network, ":")
	return [2]string{network, family + ":*"}
}

// knowledge is what a client remembers of /supported.
type knowledge struct {
	mu sync.Mutex
	// support is the last good answer. It outlives any later failure.
	support *Support
	// failure is why the last attempt failed.
	failure error
	// asking is set during an attempt, and next is the earliest time for another.
	asking bool
	next   time.Time
	// first ends with the first attempt, or once it is not worth waiting for. It is nil until that begins.
	first context.Context
}

// Known returns the last answer from /supported, or nil if there has been none. It never waits. It makes
// no call before Await or Watch has, so provisioning may use it. An old answer is refreshed in the background.
func (c *Client) Known() *Support {
	k := &c.knowledge
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.first != nil {
		c.askIfDue()
	}
	return k.support
}

// Await is Known for a request that needs the answer. It waits only for the client's first attempt, and
// only a few seconds, so a facilitator that is down holds nobody up. Its error wraps pipeline.ErrUnavailable.
func (c *Client) Await(ctx context.Context) (*Support, error) {
	k := &c.knowledge
	k.mu.Lock()
	c.askIfDue()
	support := k.support
	first := k.first
	k.mu.Unlock()
	if support != nil {
		return support, nil
	}

	select {
	case <-first.Done():
	case <-ctx.Done():
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.support != nil:
		return k.support, nil
	case k.failure != nil:
		return nil, fmt.Errorf("%w: asking %s what it supports: %w", pipeline.ErrUnavailable, c.Host(), k.failure)
	}
	return nil, fmt.Errorf("%w: %s has not yet said what it supports", pipeline.ErrUnavailable, c.Host())
}

// Watch keeps Known current until ctx ends, whether or not requests come.
func (c *Client) Watch(ctx context.Context) {
	for ctx.Err() == nil {
		c.knowledge.mu.Lock()
		c.askIfDue()
		c.knowledge.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-time.After(retryEvery):
		}
	}
}

// Refresh is for a sign that the Known answer is out of date. It is asked for again within seconds.
func (c *Client) Refresh() {
	k := &c.knowledge
	k.mu.Lock()
	defer k.mu.Unlock()
	if soon := time.Now().Add(retryEvery); soon.Before(k.next) {
		k.next = soon
	}
}

// askIfDue begins an attempt in the background, unless one is running or was made lately. The caller holds the lock.
func (c *Client) askIfDue() {
	k := &c.knowledge
	if k.asking || time.Now().Before(k.next) {
		return
	}
	k.asking = true
	ended := func() {}
	if k.first == nil {
		k.first, ended = context.WithTimeout(context.Background(), firstAnswerWait)
	}
	go func() {
		defer ended()
		_, err := c.Supported(context.Background())
		k.mu.Lock()
		defer k.mu.Unlock()
		if err != nil && k.failure == nil { // once for each outage
			caddy.Log().Named("agent_commerce").Warn("the facilitator does not say what it supports, so offers that "+
				"depend on that are left out or stay as they were", zap.String("host", c.Host()), zap.Error(err))
		}
		k.asking = false
		k.failure = err
		if err != nil {
			k.next = time.Now().Add(retryEvery)
		}
	}()
}

// Supported asks the facilitator now, as the doctor must. A good answer becomes the Known one.
func (c *Client) Supported(ctx context.Context) (*Support, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	answer, err := c.call(ctx, http.MethodGet, c.supported, nil)
	if err != nil {
		return nil, err
	}
	support, ok := readSupport(answer.Body)
	if !ok || answer.Status != http.StatusOK {
		return nil, unexpected(answer)
	}

	k := &c.knowledge
	k.mu.Lock()
	defer k.mu.Unlock()
	k.support = support
	k.next = time.Now().Add(refreshEvery)
	return support, nil
}

// readSupport needs the kinds. It leaves out signers and extensions that have some other shape than the protocol's.
func readSupport(body []byte) (*Support, bool) {
	var said struct {
		Kinds      []Kind         `json:"kinds"`
		Signers    jsontext.Value `json:"signers"`
		Extensions jsontext.Value `json:"extensions"`
	}
	if err := json.Unmarshal(body, &said); err != nil || said.Kinds == nil {
		return nil, false
	}
	support := &Support{Kinds: said.Kinds}
	if err := json.Unmarshal(said.Signers, &support.Signers); err != nil {
		support.Signers = nil
	}
	if err := json.Unmarshal(said.Extensions, &support.Extensions); err != nil {
		support.Extensions = nil
	}
	return support, true
}
