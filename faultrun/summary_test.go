//go:build linux

package faultrun

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/reentrant/reentrant/faultrun/history"
	"github.com/reentrant/reentrant/internal/redistest"
)

// briefFailover is what a holder with the default lease outlasts.
const briefFailover = 5 * time.Second

// A summary adds up the topologies' runs.
type summary struct {
	seed  uint64
	began time.Time

	mu                    sync.Mutex // guards the fields below
	server                string
	faults                map[string]int
	runs, operations      int
	tally                 history.Tally
	writes, staleAccesses int
	violations            int
	ordeals, kept         map[ordeal]int
	waitersMoved          map[pace][]time.Duration
}

func newSummary(seed uint64) *summary {
	return &summary{
		seed: seed, began: time.Now(), faults: map[string]int{},
		ordeals: map[ordeal]int{}, kept: map[ordeal]int{}, waitersMoved: map[pace][]time.Duration{},
	}
}

func (s *summary) count(f fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[f.name]++
}

// add checks a run, and fails its test for a violation or, in the long run, a missed target.
func (s *summary) add(r *run) {
	if r.t.Failed() {
		r.logState()
		r.logLastRefusal()
	}
	for _, c := range r.clients {
		c.kill()
	}
	violations, counters := r.check()
	for _, v := range oneOfEach(violations) {
		r.t.Error(v)
	}
	attempts := r.log.Attempts()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.server = redistest.Describe(r.nodes[0].rdb)
	s.runs++
	s.operations += r.log.Operations()
	s.writes += counters.Writes
	s.staleAccesses += counters.Refused
	s.violations += len(violations)
	s.tally.Add(attempts)
	for _, f := range r.failovers {
		if f.recovered != 0 {
			s.addFailoverLocked(r, f, f.waitersMoved(attempts))
		}
	}
	for _, v := range r.survivals {
		if v.recovered != 0 {
			s.countKeptLocked(v.ordeal, v.vigil)
			r.report(v.kept(), "%.3f: the holder kept its lock, as it should through %s: %t", v.began.Seconds(), v.ordeal, v.kept())
		}
	}
}

// logLastRefusal shows why calls fail, to explain a run that got stuck.
func (r *run) logLastRefusal() {
	refused := slices.DeleteFunc(r.log.Attempts(), func(a history.Attempt) bool { return a.Outcome != history.Refused })
	if len(refused) > 0 {
		r.t.Log("the last refusal: ", slices.MaxFunc(refused, func(a, b history.Attempt) int { return cmp.Compare(a.Asked, b.Asked) }))
	}
}

// oneOfEach keeps one violation of each breach and name, so that a flood of one kind hides no other.
func oneOfEach(violations []history.Violation) []history.Violation {
	byKind := func(a, b history.Violation) int {
		return cmp.Or(cmp.Compare(a.Breach, b.Breach), cmp.Compare(a.Name, b.Name))
	}
	return slices.CompactFunc(slices.SortedStableFunc(slices.Values(violations), byKind),
		func(a, b history.Violation) bool { return byKind(a, b) == 0 })
}

// report fails the long run if a target was not met, and otherwise only logs.
func (r *run) report(met bool, format string, args ...any) {
	r.t.Helper()
	if *long && !met {
		r.t.Errorf(format, args...)
		return
	}
	r.t.Logf(format, args...)
}

func (s *summary) countKeptLocked(o ordeal, v *vigil) {
	s.ordeals[o]++
	if v.kept() {
		s.kept[o]++
	}
}

func (s *summary) addFailoverLocked(r *run, f *failover, moved time.Duration) {
	took, met := f.writable-f.began, moved <= f.pace.target
	s.waitersMoved[f.pace] = append(s.waitersMoved[f.pace], moved)
	if took < briefFailover {
		s.countKeptLocked(briefFailovers, f.vigil)
		met = met && f.kept()
	}
	r.report(met, "%.3f: the failover took %.2f s; waiters moved %.2f s later; the holder kept its lock: %t",
		f.began.Seconds(), took.Seconds(), moved.Seconds(), f.kept())
}

func (s *summary) String() string {
	var text strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "%-12s%s\n", label, fmt.Sprintf(format, args...))
	}
	line("fault run", "seed %d, %s, %v", s.seed, s.server, time.Since(s.began).Round(time.Second))
	line("operations", "%d, with %d grants and %d losses", s.operations, s.tally.Grants, s.tally.Losses)
	line("", "%d hand-offs within a process, %d permits beside another limit", s.tally.HandOffs, s.tally.MixedLimits)
	line("", "%d downgrades, which %d readers joined", s.tally.Downgrades, s.tally.JoinedReaders)
	line("", "%d re-entries by token, %d stale tokens refused", s.tally.Callees, s.tally.StaleTokens)
	line("", "%d deadlocks broken", s.tally.Deadlocks)
	line("counters", "%d fenced writes, %d stale accesses refused", s.writes, s.staleAccesses)
	total := 0
	for n := range maps.Values(s.faults) {
		total += n
	}
	line("faults", "%d", total)
	for _, name := range slices.Sorted(maps.Keys(s.faults)) {
		line("", "%3d %s", s.faults[name], name)
	}
	for _, p := range []pace{confirmed, recovering, partitioned} {
		if moved := slices.Sorted(slices.Values(s.waitersMoved[p])); len(moved) > 0 {
			line("failovers", "%d %s", len(moved), p.kind)
			line("", "waiters moved again %.2f s (median) and %.2f s (worst) after the new primary took writes; target %v",
				moved[len(moved)/2].Seconds(), moved[len(moved)-1].Seconds(), p.target)
		}
	}
	for _, o := range slices.Sorted(maps.Keys(s.ordeals)) {
		line("holders", "kept a default lease through %d of %d %s", s.kept[o], s.ordeals[o], o)
	}
	line("violations", "%d", s.violations)
	return text.String()
}
