package main

import (
	"testing"
	"time"
)

func TestSummarizeSkipsWarmUpAndCountsStarvation(t *testing.T) {
	const s = time.Second
	got := summarize([][]span{
		{{0, 5 * s}, {6 * s, 11 * s}, {12 * s, 14 * s}, {21 * s, 22 * s}}, // before, across, inside, after
		{{11 * s, 14 * s}, {15 * s, 19 * s}, {19 * s, 21 * s}},            // the last is granted too late
		{{0, never}},
		{{0, never}},
	}, reading{10 * s, 100, 1000, 1}, reading{20 * s, 140, 1800, 4})

	want := sample{rate: 0.4, p50: 3 * s, p99: 10 * s, longest: 10 * s, fairness: 0.5, starved: 2, timeouts: 3, allocs: 10, bytes: 200}
	if got != want {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func TestPercentileIsByNearestRank(t *testing.T) {
	sorted := make([]time.Duration, 150)
	for i := range sorted {
		sorted[i] = time.Duration(i + 1)
	}
	for percent, want := range map[int]time.Duration{50: 75, 99: 149, 100: 150} {
		if got := percentile(sorted, percent); got != want {
			t.Errorf("p%d = %d, want %d", percent, got, want)
		}
	}
}

func TestJain(t *testing.T) {
	for want, shares := range map[float64][]float64{1: {7, 7, 7}, 0.25: {9, 0, 0, 0}, 0.8: {1, 3}, 0: {0, 0}} {
		if got := jain(shares); got != want {
			t.Errorf("jain(%v) = %v, want %v", shares, got, want)
		}
	}
}

func TestMedian(t *testing.T) {
	for want, values := range map[float64][]float64{4: {4}, 2: {9, 1, 2}, 2.5: {9, 3, 1, 2}} {
		if got := median(values); got != want {
			t.Errorf("median(%v) = %v, want %v", values, got, want)
		}
	}
}
