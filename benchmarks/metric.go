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
	better direction
}

// A direction says which way a metric is better.
type direction string

const (
	higher direction = "higher"
	lower  direction = "lower"
)

var (
	rate     = metric{"Locks/s", func(s sample) float64 { return s.rate }, whole, higher}
	p50      = metric{"p50 wait, ms", func(s sample) float64 { return inMillis(s.p50) }, threeFigures, lower}
	p99      = metric{"p99 wait, ms", func(s sample) float64 { return inMillis(s.p99) }, threeFigures, lower}
	longest  = metric{"Longest wait, ms", func(s sample) float64 { return inMillis(s.longest) }, threeFigures, lower}
	fairness = metric{"Jain's index", func(s sample) float64 { return s.fairness }, threeDecimals, higher}
	starved  = metric{"Starved", func(s sample) float64 { return float64(s.starved) }, whole, lower}
	timeouts = metric{"Timeouts", func(s sample) float64 { return float64(s.timeouts) }, whole, lower}
	allocs   = metric{"Allocs", func(s sample) float64 { return s.allocs }, whole, lower}
	memory   = metric{"Bytes", func(s sample) float64 { return s.bytes }, whole, lower}

	smallRate = metric{"Small client's locks/s", func(s sample) float64 { return s.smallRate }, whole, higher}
	smallP99  = metric{"Small client's p99 wait, ms", func(s sample) float64 { return inMillis(s.smallP99) }, threeFigures, lower}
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
