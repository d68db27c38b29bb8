//go:build linux

package faultrun

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/reentrant/reentrant/faultrun/history"
	"github.com/reentrant/reentrant/internal/redistest"
)

var (
	long  = flag.Bool("long", false, "make the long run, and enforce the timing targets")
	scale = flag.Float64("scale", 1, "multiply the long run's operations, faults and failovers by this")
	seed  = flag.Uint64("seed", 1, "the seed of the schedule and the workload")
)

func TestMain(m *testing.M) { redistest.Main(m) }

var topologies = []struct {
	name   string
	start  func(*testing.T) *deployment
	faults []fault
}{
	{"Sentinel, 1 replica", func(t *testing.T) *deployment { return startSentinel(t, 1) }, commonFaults},
	{"Sentinel, 2 replicas", func(t *testing.T) *deployment { return startSentinel(t, 2) }, commonFaults},
	{"Cluster", startCluster, append(slices.Clip(commonFaults), slotMigration)},
}

// A quota is the least that one topology gets.
type quota struct{ operations, faults, failovers int }

func longQuota() quota {
	share := func(total float64) int { return int(math.Ceil(total * *scale / float64(len(topologies)))) }
	return quota{operations: share(1_000_000), faults: share(200), failovers: share(20)}
}

func TestFaultRun(t *testing.T) {
	redistest.Require(t)
	// The short run leaves the processor to whatever else the machine is doing.
	l := load{binary: buildWorker(t, nil), seed: *seed, mixes: 4, crowds: 1, pause: 25 * time.Millisecond, lease: time.Second}
	if *long {
		l.mixes, l.pause = 6, 0
	}
	s := &summary{seed: *seed, began: time.Now(), faults: map[string]int{}}
	t.Cleanup(func() { fmt.Print(s) })

	var runs sync.WaitGroup
	defer runs.Wait()
	for i, topology := range topologies {
		runBeside(t, &runs, topology.name, func(t *testing.T) {
			q := quota{operations: 5000, faults: len(topology.faults) + len(failoverFaults), failovers: len(failoverFaults)}
			if *long {
				q = longQuota()
			}
			random := rand.New(rand.NewPCG(*seed, uint64(i))) //nolint:gosec // must follow the seed
			schedule := slices.Concat(deal(random, topology.faults, q.faults-q.failovers), deal(random, failoverFaults, q.failovers))
			schedule = deal(random, schedule, len(schedule))

			r := startRun(topology.start(t), l)
			defer s.add(r) // a run that gets stuck is checked too
			r.awaitRecovery()
			for done, f := range schedule {
				at := r.aim(random)
				t.Logf("%.3f: %s at %s, worker %d", history.Now().Seconds(), f.name, at.name, at.victim.config.Worker)
				f.inject(r, at)
				s.count(f)
				r.awaitRecovery()
				r.endFailover()
				r.awaitOperations(q.operations * (done + 1) / len(schedule))
			}
			r.finish()
		})
	}
}

// runBeside starts a subtest at once. These mostly wait, and t.Parallel would run only one per core.
func runBeside(t *testing.T, subtests *sync.WaitGroup, name string, test func(*testing.T)) {
	subtests.Go(func() { t.Run(name, test) })
}

// deal returns n faults in random order, each kind as often as the others.
func deal(random *rand.Rand, kinds []fault, n int) (dealt []fault) {
	for len(dealt) < n {
		for _, i := range random.Perm(len(kinds)) {
			dealt = append(dealt, kinds[i])
		}
	}
	return dealt[:n]
}

func (r *run) aim(random *rand.Rand) target {
	g, order := groups[random.IntN(len(groups))], random.Perm(victims)
	return target{
		group: g, name: g.contended()[random.IntN(len(g.contended()))],
		victim: r.clients[order[0]], rival: r.clients[order[1]], bystander: r.clients[order[2]],
		length: time.Duration(100+random.IntN(600)) * time.Millisecond,
	}
}

// awaitOperations takes as long as the machine needs, provided that the count keeps rising.
func (r *run) awaitOperations(n int) {
	for done := r.log.Operations(); done < n; done = r.log.Operations() {
		r.await("operations go on", func() bool { return r.log.Operations() > done })
	}
}
