package placement

import (
	"fmt"
	"maps"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
)

// maxBranches bounds the simulations of one call.
const maxBranches = 1 << 12

// exploration is the part of a simulation that stands for one kind of caller.
type exploration struct {
	// assumed says what each matcher that depends on the caller answers.
	assumed map[string]verdict
	// open names a matcher that the simulation met and has no assumption for.
	open string

	// guards are the authentication that the request has met.
	guards            []guard
	denied, atGateway bool
}

// explore follows a call once for each way that the matchers could send it,
// whoever the caller is. begin makes a new simulation of the call.
func explore(begin func() *simulation) ([]*simulation, error) {
	var ended []*simulation
	pending := []map[string]verdict{{}}
	for i := 0; i < len(pending); i++ {
		sim := begin()
		if i == maxBranches {
			return nil, fmt.Errorf("where %s goes depends on too many matchers of the caller to be checked: "+
				"merge some of them, or narrow them by path", sim.call)
		}
		sim.assumed = pending[i]
		decided := sim.follow()
		if decided {
			ended = append(ended, sim)
			continue
		}
		for _, v := range []verdict{yes, no} {
			assumed := maps.Clone(sim.assumed)
			assumed[sim.open] = v
			pending = append(pending, assumed)
		}
	}
	return ended, nil
}

// follow goes on until the request is answered or is at the gateway. It returns
// false if it first needs an assumption about the open matcher.
func (sim *simulation) follow() (decided bool) {
	for i := 0; i < len(sim.steps); i++ {
		switch s := sim.steps[i].(type) {
		case *block:
			v := no
			if s.refuses || s.serves || s.rewrites || s.group != "" || holds[root](sim.steps[i:s.end]) {
				v = sim.enters(s, asStranger)
			}
			if v == maybe {
				return false
			}
			if v == no {
				i = s.end - 1
			}
		case *rewrite.Rewrite:
			s.Rewrite(sim.request, sim.replacer())
		case root:
			sim.root = string(s)
		case guard:
			if authenticates(s) {
				sim.guards = append(sim.guards, s)
			}
		case *server:
			sim.arrive(s)
			if !s.passesOn {
				return true
			}
		case stop:
			sim.denied = s.denies
			sim.atGateway = i == sim.gateway
			return true
		}
	}
	return true
}

// assume evaluates a matcher that reads only the path and the method, and looks any other up.
func (sim *simulation) assume(matcher any) verdict {
	name, config := identify(matcher)
	reads := subjectsOf(name, config)
	if reads&^address == 0 && !is[unloaded](matcher) {
		return sim.ask(matcher)
	}
	// A caller is the same on every channel. Any other matcher may answer differently for each call.
	key := name + config
	if reads != caller {
		key += " for " + sim.call.String()
	}
	if v, ok := sim.assumed[key]; ok {
		return v
	}
	sim.open = key
	return maybe
}

// sameCaller reports whether one caller could take both ways.
func (sim *simulation) sameCaller(other *simulation) bool {
	for key, v := range sim.assumed {
		if theirs, ok := other.assumed[key]; ok && theirs != v {
			return false
		}
	}
	return true
}
