package main

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// A metric is one figure of a sample, as the tables, the targets and the chart show it.
type metric struct {
	title  string
	of     func(sample) float64
	format func(float64) string
}

var (
	rate     = metric{"Locks/s", func(s sample) float64 { return s.rate }, whole}
	p50      = metric{"p50 wait, ms", func(s sample) float64 { return inMillis(s.p50) }, threeFigures}
	p99      = metric{"p99 wait, ms", func(s sample) float64 { return inMillis(s.p99) }, threeFigures}
	longest  = metric{"Longest wait, ms", func(s sample) float64 { return inMillis(s.longest) }, threeFigures}
	fairness = metric{"Jain's index", func(s sample) float64 { return s.fairness }, threeDecimals}
	starved  = metric{"Starved", func(s sample) float64 { return float64(s.starved) }, whole}
	timeouts = metric{"Timeouts", func(s sample) float64 { return float64(s.timeouts) }, whole}
	allocs   = metric{"Allocs", func(s sample) float64 { return s.allocs }, whole}
	memory   = metric{"Bytes", func(s sample) float64 { return s.bytes }, whole}
)

func inMillis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func whole(v float64) string         { return humanize.FormatFloat("#,###.", v) }
func threeDecimals(v float64) string { return fmt.Sprintf("%.3f", v) }
func times(v float64) string         { return fmt.Sprintf("%.2fx", v) }

func threeFigures(v float64) string {
	if v >= 100 { // %g would turn to exponents
		return whole(v)
	}
	return fmt.Sprintf("%.3g", v)
}
