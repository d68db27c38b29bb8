package main

import (
	"math"
	"slices"
	"time"
)

// A span is one wait for a lock, in time since its round began.
type span struct{ from, to time.Duration }

// never ends a wait that was not granted.
const never time.Duration = math.MaxInt64

// A reading is the running counters at one end of the measured time.
type reading struct {
	at            time.Duration
	allocs, bytes uint64
	timeouts      int64
}

// A sample is what one contender did in one round.
type sample struct {
	rate              float64 // locks, each with its unlock, per second
	p50, p99, longest time.Duration
	fairness          float64 // Jain's index of the grants per goroutine
	starved           int     // goroutines without a grant
	timeouts          int64
	allocs, bytes     float64 // per lock and unlock

	// Of the client with one goroutine, where the workload reports it by itself.
	smallRate float64
	smallP99  time.Duration
}

// summarize reduces each goroutine's waits to a sample of the time between two readings. A wait that
// crosses either reading counts with the part inside, or a caller that starves would leave no trace.
func summarize(waits [][]span, first, last reading) sample {
	var (
		lengths []time.Duration
		total   float64
	)
	s := sample{timeouts: last.timeouts - first.timeouts}
	grants := make([]float64, len(waits))
	for goroutine, spans := range waits {
		for _, wait := range spans {
			if wait.to < first.at || wait.from > last.at {
				continue
			}
			lengths = append(lengths, min(wait.to, last.at)-max(wait.from, first.at))
			if wait.to <= last.at {
				grants[goroutine]++
				total++
			}
		}
		if grants[goroutine] == 0 {
			s.starved++
		}
	}
	slices.Sort(lengths)
	s.p50, s.p99, s.longest = percentile(lengths, 50), percentile(lengths, 99), percentile(lengths, 100)
	s.rate, s.fairness = total/(last.at-first.at).Seconds(), jain(grants)
	s.allocs, s.bytes = float64(last.allocs-first.allocs)/max(total, 1), float64(last.bytes-first.bytes)/max(total, 1)
	return s
}

// percentile is by nearest rank, so it is always a wait that happened.
func percentile(sorted []time.Duration, percent int) time.Duration {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[(len(sorted)*percent+99)/100-1]
}

// jain is 1 for equal shares, 1/n if one of n has everything, and 0 if there was nothing to share.
func jain(shares []float64) float64 {
	var sum, squares float64
	for _, share := range shares {
		sum += share
		squares += share * share
	}
	if sum == 0 {
		return 0
	}
	return sum * sum / (float64(len(shares)) * squares)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
