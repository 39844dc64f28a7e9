package pipeline

// Pacer is a guest that paces proofs on their way to being verified.
type Pacer interface {
	// Pace may wait, and may turn the request away. Otherwise judged, unless
	// nil, is called once: before the backend runs or any money moves, with nil
	// if the proof has bought something.
	Pace(*Request) (judged func(*Problem), refusal *Problem)
}

// judge verifies the proof and finds its purchase, once the pacers let it by.
func (s *sale) judge(pacers []Pacer) (problem *Problem) {
	if len(pacers) == 0 {
		s.verify()
		return s.begin()
	}
	judged, refusal := pacers[0].Pace(s.req)
	if refusal != nil {
		return refusal
	}
	if judged != nil {
		problem = errUnjudged // stands if a rail panics
		defer func() { judged(problem) }()
	}
	return s.judge(pacers[1:])
}

var errUnjudged = NewProblem(Unavailable, "The proof could not be judged.")
