package pipeline

import "net/http"

// Screen is a guest that sells something which a path alone does not name.
type Screen interface {
	// Screen returns why a request that pass or exempt has matched may not go to
	// the backend, or nil. If it reads the body, it puts it back.
	Screen(*http.Request) *Problem
}

// Screen asks every guest that is one.
func (p *Pipeline) Screen(r *http.Request) *Problem {
	for _, guest := range p.guests {
		if screen, ok := guest.(Screen); ok {
			if problem := screen.Screen(r); problem != nil {
				return problem
			}
		}
	}
	return nil
}
