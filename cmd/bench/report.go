package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// report writes the medians as a Markdown table.
func report(w io.Writer, rows []row, samples map[string][]sample) error {
	var table strings.Builder
	const layout = "| %-22s | %8s | %10s | %7s | %7s | %8s | %-28s |\n"
	fmt.Fprintf(&table, layout, "Row", "Calls/s", "CPU, µs", "p50, ms", "p99, ms", "Peak, MB", "Compared, by CPU")
	fmt.Fprintf(&table, layout, "---", "---:", "---:", "---:", "---:", "---:", "---")
	for _, r := range rows {
		m, compared := medians(samples[r.name]), ""
		if other := samples[r.versus]; other != nil && r.sequence > 0 {
			compared = fmt.Sprintf("%.0f × sooner than %s", m.callsPerSecond/medians(other).callsPerSecond, r.versus)
		} else if other != nil {
			compared = fmt.Sprintf("%.2f × %s", m.cpuMicros/medians(other).cpuMicros, r.versus)
		}
		fmt.Fprintf(&table, layout, r.name, fmt.Sprintf("%.0f", m.callsPerSecond), fmt.Sprintf("%.1f", m.cpuMicros),
			fmt.Sprintf("%.1f", m.p50Millis), fmt.Sprintf("%.1f", m.p99Millis), fmt.Sprintf("%.0f", m.peakMB), compared)
	}
	_, err := io.WriteString(w, table.String())
	return err
}

func medians(samples []sample) sample {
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
