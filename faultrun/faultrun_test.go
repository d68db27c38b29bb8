//go:build linux

package faultrun

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/reentrant/reentrant/faultrun/history"
	"github.com/reentrant/reentrant/internal/redistest"
)

var (
	long  = flag.Bool("long", false, "make the long run, and enforce the targets")
	scale = flag.Float64("scale", 1, "multiply the long run's operations, faults and failovers by this")
	seed  = flag.Uint64("seed", 1, "the seed of the schedule and the workload")
	only  = flag.String("faults", "", "inject only the faults whose names match this regular expression")
)

func TestMain(m *testing.M) {
	redistest.Isolate()
	redistest.Main(m)
}

func TestFaultRun(t *testing.T) {
	redistest.Require(t)
	match, err := regexp.Compile(*only)
	must(t, err)
	l := load{binary: buildWorker(t, nil), seed: *seed, mixes: 4, crowds: 1, tangles: 1, pause: 250 * time.Millisecond, lease: time.Second}
	if *long {
		l.mixes, l.crowds, l.pause = 8, 3, time.Second // its rushes make most of the operations
	}
	s := newSummary(*seed)
	t.Cleanup(func() {
		if fmt.Print(s); *only == "" && !t.Failed() && s.runs == len(topologies) && !s.tally.Complete() {
			t.Error("one of the workers' actions never succeeded")
		}
	})

	// Starting processes holds up this one, and so the proxies. No fault begins until all have started.
	var runs, starting sync.WaitGroup
	starting.Add(len(topologies))
	defer runs.Wait()
	matched := false
	for i, top := range topologies {
		random := rand.New(rand.NewPCG(*seed, uint64(i))) //nolint:gosec // must follow the seed
		plan := top.plan(random, match)
		started := sync.OnceFunc(starting.Done)
		if len(plan.faults) == 0 {
			started()
			continue
		}
		matched = true
		test := func(t *testing.T) {
			if rest := withoutPartitions(plan.faults); len(rest) < len(plan.faults) && !redistest.CanPartition() {
				t.Run("partitions", func(t *testing.T) { redistest.RequirePartitions(t) })
				plan.faults = rest
			}
			r := startRun(top.start(t), l)
			defer s.add(r) // a run that gets stuck is checked too
			started()
			starting.Wait()
			r.awaitService()
			for done, f := range plan.faults {
				at := r.aim(random)
				t.Logf("%.3f: %s at %s, worker %d", history.Now().Seconds(), f.name, at.name, at.victim.config.Worker)
				r.quota = plan.operations * (done + 1) / len(plan.faults)
				r.rushToQuota()
				f.inject(r, at)
				s.count(f)
				r.endFault()
				r.awaitQuota()
			}
			r.finish()
		}
		runs.Go(func() {
			defer started() // it may have been left out, or have failed to start
			t.Run(top.name, test)
		})
	}
	if !matched {
		t.Errorf("no fault's name matches %q", match)
	}
}
