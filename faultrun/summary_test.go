//go:build linux

package faultrun

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/reentrant/reentrant/faultrun/history"
	"github.com/reentrant/reentrant/internal/redistest"
)

const (
	waiterTarget   = 2 * time.Second // from the new primary's first write
	briefFailover  = 5 * time.Second // a holder with the default lease outlasts any that is shorter
	mostViolations = 10              // to print for one topology
)

// A summary adds up the topologies' runs.
type summary struct {
	seed  uint64
	began time.Time

	mu                         sync.Mutex // guards the fields below
	server                     string
	faults                     map[string]int
	operations, grants, losses int
	writes, staleAccesses      int
	violations                 int
	brief, keptThroughBrief    int
	waitersMoved               []time.Duration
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
	}
	for _, c := range r.clients {
		c.kill()
	}
	violations, counters := r.check()
	for _, v := range violations[:min(len(violations), mostViolations)] {
		r.t.Error(v)
	}
	attempts := r.log.Attempts()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.server = redistest.Describe(r.nodes[0].rdb)
	s.operations += r.log.Operations()
	s.writes += counters.Writes
	s.staleAccesses += counters.Refused
	s.violations += len(violations)
	for _, a := range attempts {
		if a.Granted != 0 {
			s.grants++
		}
		if a.Outcome == history.Lost {
			s.losses++
		}
	}
	for _, f := range r.failovers {
		if f.recovered != 0 {
			s.addFailoverLocked(r, f, f.waitersMoved(attempts))
		}
	}
}

func (s *summary) addFailoverLocked(r *run, f *failover, moved time.Duration) {
	took, missed := f.writable-f.began, moved > waiterTarget
	s.waitersMoved = append(s.waitersMoved, moved)
	if took < briefFailover {
		s.brief++
		if f.kept {
			s.keptThroughBrief++
		}
		missed = missed || !f.kept
	}
	report := r.t.Logf
	if missed && *long {
		report = r.t.Errorf
	}
	report("%.3f: the failover took %.2f s; waiters moved %.2f s later; the holder kept its lock: %t",
		f.began.Seconds(), took.Seconds(), moved.Seconds(), f.kept)
}

func (s *summary) String() string {
	var text strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "%-12s%s\n", label, fmt.Sprintf(format, args...))
	}
	line("fault run", "seed %d, %s, %v", s.seed, s.server, time.Since(s.began).Round(time.Second))
	line("operations", "%d, with %d grants and %d losses", s.operations, s.grants, s.losses)
	line("counters", "%d fenced writes, %d stale accesses refused", s.writes, s.staleAccesses)
	total := 0
	for n := range maps.Values(s.faults) {
		total += n
	}
	line("faults", "%d", total)
	for _, name := range slices.Sorted(maps.Keys(s.faults)) {
		line("", "%3d %s", s.faults[name], name)
	}
	line("failovers", "%d", len(s.waitersMoved))
	if moved := slices.Sorted(slices.Values(s.waitersMoved)); len(moved) > 0 {
		line("waiters", "moved again %.2f s (median) and %.2f s (worst) after the new primary took writes; target %v",
			moved[len(moved)/2].Seconds(), moved[len(moved)-1].Seconds(), waiterTarget)
		line("holders", "kept a default lease through %d of %d failovers under %v", s.keptThroughBrief, s.brief, briefFailover)
	}
	line("violations", "%d", s.violations)
	return text.String()
}
