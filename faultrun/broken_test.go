//go:build linux

package faultrun

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/reentrant/reentrant/faultrun/history"
	"github.com/reentrant/reentrant/faultrun/worker"
	"github.com/reentrant/reentrant/internal/redistest"
)

// Each broken lock meets one fault of the real run. Only ordered holds use the names that it strikes,
// so the violation does not depend on luck.
func TestBrokenLocksAreCaught(t *testing.T) {
	redistest.Require(t)
	var runs sync.WaitGroup
	defer runs.Wait()
	for name, broken := range map[string]struct {
		mutation *mutation
		flaws    worker.Flaws
		inject   func(*run, target)
		want     []history.Breach
	}{
		"grants skip WAIT": {
			flaws:  worker.Flaws{SkipWait: true, SkipRecovery: true}, // a recovery would make up for it
			inject: (*run).killPrimaryAhead,
			want:   []history.Breach{history.Conflict},
		},
		"recovery is off": {
			flaws:  worker.Flaws{SkipRecovery: true},
			inject: (*run).restartUnheard,
			want:   []history.Breach{history.Conflict},
		},
		"a ctx outlives its lease": {
			mutation: &mutation{"internal/hold/*.go", `func safeUntil\(.*\{`, "${0} return sent.Add(time.Hour);"},
			inject:   (*run).blackHole,
			want:     []history.Breach{history.Conflict},
		},
		"fences stand still": {
			// The real function still runs, for whatever else it does.
			mutation: &mutation{"lua/*.lua", `local function nextFence\(`,
				"local realFence; local function nextFence(...) realFence(...); return '1' end; function realFence("},
			inject: (*run).stopHolder,
			want:   []history.Breach{history.FenceOrder, history.LostUpdate},
		},
	} {
		runBeside(t, &runs, name, func(t *testing.T) {
			l := load{binary: buildWorker(t, broken.mutation), lease: 4 * time.Second, flaws: broken.flaws}
			r := startRun(startSentinel(t, 1, worker.Failover), l)
			g := groups[0]
			broken.inject(r, target{group: g, name: g.spare(), victim: r.clients[0], rival: r.clients[1]})

			violations, _ := r.check()
			for _, want := range broken.want {
				i := slices.IndexFunc(violations, func(v history.Violation) bool { return v.Breach == want && v.Name == g.spare() })
				if i < 0 {
					t.Fatalf("the checker missed that %s; it found %v", want, violations)
				}
				t.Log("caught: ", violations[i])
			}
		})
	}
}

// runBeside starts a subtest at once. These mostly wait, and t.Parallel would run only one per core.
func runBeside(t *testing.T, subtests *sync.WaitGroup, name string, test func(*testing.T)) {
	subtests.Go(func() { t.Run(name, test) })
}
