package main

import (
	"fmt"
	"io"
	"slices"
)

// report writes the medians of the rows that have any, as a Markdown table.
func report(w io.Writer, rows []row, samples map[string][]sample) error {
	figures := table{{"Row", "Calls/s", "CPU, µs", "p50, ms", "p99, ms", "Peak, MB", "Compared, by CPU"}}
	for _, r := range rows {
		if samples[r.name] == nil {
			continue
		}
		m, compared := medians(samples[r.name]), ""
		if other := samples[r.versus]; other != nil {
			compared = fmt.Sprintf("%.2f × `%s`", m.cpuMicros/medians(other).cpuMicros, r.versus)
		}
		figures.addQuietly("`"+r.name+"`", m.callsPerSecond, m.cpuMicros, m.p50Millis, m.p99Millis, m.peakMB, compared)
	}
	return figures.write(w)
}

// medians returns each figure's median, or zeros if there are no samples.
func medians(samples []sample) sample {
	if len(samples) == 0 {
		return sample{}
	}
	median := func(figure func(sample) float64) float64 {
		var values []float64
		for _, s := range samples {
			values = append(values, figure(s))
		}
		slices.Sort(values)
		return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	return sample{
		callsPerSecond: median(func(s sample) float64 { return s.callsPerSecond }),
		cpuMicros:      median(func(s sample) float64 { return s.cpuMicros }),
		p50Millis:      median(func(s sample) float64 { return s.p50Millis }),
		p99Millis:      median(func(s sample) float64 { return s.p99Millis }),
		peakMB:         median(func(s sample) float64 { return s.peakMB }),
		trips:          median(func(s sample) float64 { return s.trips }),
	}
}
