package stripe

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	// eventLifetime is how far back events are listed: https://docs.stripe.com/api/events/list
	eventLifetime = 30 * 24 * time.Hour
	maxEventTypes = 20
)

// event is a change to an object. It holds the object as it was then.
type event struct {
	Identity
	Type string `json:"type"`
	Data struct {
		Object json.RawMessage `json:"object"`
	} `json:"data"`
}

// emit records an event of each type.
func (s *Stripe) emit(subject object, types ...string) {
	for _, kind := range types {
		e := &event{Identity: newIdentity("evt", "event"), Type: kind}
		e.Data.Object = encode(subject, nil).body
		s.events = append(s.events, e)
	}
}

func (s *Stripe) listEvents(r *http.Request) (any, *failure) {
	var types []string
	for name, values := range r.Form {
		if strings.HasPrefix(name, "types[") {
			types = append(types, values...)
		}
	}
	if len(types) > maxEventTypes {
		return nil, invalid("", "types", "At most 20 event types may be given.")
	}
	oldest := time.Now().Add(-eventLifetime).Unix()
	return list(r, s.events, func(e *event) bool {
		return e.Created >= oldest && (types == nil || slices.Contains(types, e.Type))
	})
}

// AgeEvents makes every event so far older. Past 30 days, they are no longer listed.
func (s *Stripe) AgeEvents(age time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.events {
		e.Created -= int64(age.Seconds())
	}
}
