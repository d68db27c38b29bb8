package hold

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// TestWorkersNeverOverlap has goroutines share the outermost level, and nest as they please.
func TestWorkersNeverOverlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := holding(t, usualTerms)
		var workers [4][]*level // each one's levels; the last may be waiting
		var line []*level
		waits := func(w []*level) bool { return len(w) > 0 && !w[len(w)-1].Entered() }
		draw := func(t *rapid.T) int { return rapid.IntRange(0, len(workers)-1).Draw(t, "worker") }

		t.Repeat(map[string]func(*rapid.T){
			"enter": func(t *rapid.T) {
				i := draw(t)
				if waits(workers[i]) {
					t.Skip("it is waiting")
				}
				parent := rapid.IntRange(0, len(workers[i])).Draw(t, "parent")
				l, err := h.enter(append([]*level{h.outer}, workers[i]...)[parent], int64(i+2), true)
				matches(t, "Enter", err, nil)
				if !l.Entered() {
					equal(t, "levels of a worker that must wait", len(workers[i]), 0)
					line = append(line, l)
				}
				workers[i] = append(workers[i], l)
			},
			"leave": func(t *rapid.T) {
				i := draw(t)
				if len(workers[i]) == 0 {
					t.Skip("it is idle")
				}
				at := rapid.IntRange(0, len(workers[i])-1).Draw(t, "level")
				if l := workers[i][at]; l.Entered() {
					h.unlock(l)
				} else {
					h.grant.Unqueue(&l.Level)
					line = slices.DeleteFunc(line, func(other *level) bool { return other == l })
				}
				workers[i] = slices.Delete(workers[i], at, at+1)
			},
			"": func(t *rapid.T) {
				if len(line) > 0 && line[0].Entered() {
					equal(t, "wakes of the next in line", line[0].wakes, 1)
					line = line[1:]
				}
				equal(t, "a worker jumped the line", slices.ContainsFunc(line, (*level).Entered), false)
				inside := 0
				for _, w := range workers {
					if len(w) > 0 && !waits(w) {
						inside++
					}
				}
				if inside > 1 || inside == 0 && len(line) > 0 {
					t.Fatalf("%d workers are inside, and %d wait", inside, len(line))
				}
			},
		})
	})
}
