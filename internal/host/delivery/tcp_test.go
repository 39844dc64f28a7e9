package delivery

import "testing"

// Each case follows an answer that ends at byte 100,000 of its connection.
func TestWhatTheKernelsCountsMean(t *testing.T) {
	const end, segment = 100_000, 1400
	at := func(acknowledged, written int64) socketState {
		return socketState{acknowledged: acknowledged, queued: written - acknowledged, segmentSize: segment}
	}
	closing := func(s socketState) socketState {
		s.peerClosed = true
		return s
	}
	over := func(s socketState) socketState {
		s.over = true
		return s
	}
	for _, c := range []struct {
		name   string
		reused bool
		looks  []socketState
		want   linkState
	}{
		{name: "all acknowledged", looks: []socketState{at(end, end)}, want: arrived},
		{name: "a slow link", looks: []socketState{at(10, end), at(20, end)}, want: moving},
		{name: "a silent link", looks: []socketState{at(10, end), at(10, end)}, want: waiting},
		{name: "a buffered end", looks: []socketState{at(end, end+20), at(end, end+20)}, want: waiting},
		{name: "the next answer", reused: true, looks: []socketState{at(end, 2*end)}, want: arrived},
		{name: "another stream", looks: []socketState{at(end+maxUnflushed, 2*end)}, want: arrived},
		{name: "a reset in mid-answer", looks: []socketState{over(at(end/2, end))}, want: lost},
		{name: "a reset before a delayed acknowledgement", looks: []socketState{over(at(end-segment, end))}, want: unknowable},
		{name: "a close before TLS's farewell", looks: []socketState{over(at(end, end+25))}, want: arrived},
		{
			name:  "a close that crossed the answer",
			looks: []socketState{closing(at(end-segment, end)), over(at(end-segment, end))}, want: lost,
		},
	} {
		l := &tcpLink{conn: new(connection), end: end, sealed: true}
		if c.reused {
			l.conn.reuses.Add(1)
		}
		var got linkState
		for _, state := range c.looks {
			got = l.advance(state)
		}
		if got != c.want {
			t.Errorf("%s: the state is %d, want %d", c.name, got, c.want)
		}
	}
}
