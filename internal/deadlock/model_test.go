package deadlock_test

import (
	"flag"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/reentrant/reentrant/internal/deadlock"
	"github.com/reentrant/reentrant/internal/protocol"
)

// The seed is fixed so that a run repeats. Pass -rapid.seed and -rapid.checks to explore further.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

var keys = []string{"a", "b", "c"}

// A request is a task's hold on a lock, or its wait for one.
type request struct {
	id, task, limit int
	key             string
	held, bounded   bool
	carries         []protocol.HoldRef // what its task held when it asked
}

func (r request) waitID() deadlock.WaitID {
	return deadlock.WaitID{Key: r.key, Place: strconv.Itoa(r.id), Owner: strconv.Itoa(r.id)}
}

// A world has requests in the order in which they came. It knows nothing of cycles: it finds who is stuck
// by letting everybody else finish.
type world struct {
	requests []request
	made     int
}

// admit grants what fits at the head of each line.
func (w *world) admit() {
	inside, stopped := map[string][]int{}, map[string]bool{}
	for _, r := range w.requests {
		if r.held {
			inside[r.key] = append(inside[r.key], r.limit)
		}
	}
	for i, r := range w.requests {
		if r.held {
			continue
		}
		for _, limit := range inside[r.key] {
			full := len(inside[r.key]) >= min(limit, r.limit)
			stopped[r.key] = stopped[r.key] || full || (limit == protocol.Shared) != (r.limit == protocol.Shared)
		}
		if !stopped[r.key] {
			w.requests[i].held, inside[r.key] = true, append(inside[r.key], r.limit)
		}
	}
}

func (w world) without(gone func(request) bool) world {
	w.requests = slices.DeleteFunc(slices.Clone(w.requests), gone)
	w.admit()
	return w
}

// stuck returns the waits that are left once every hold has gone that no wait carries, or that is bounded.
func (w world) stuck() (waits []deadlock.WaitID) {
	for before := -1; before != len(w.requests); {
		before = len(w.requests)
		w = w.without(func(h request) bool {
			return h.held && (h.bounded || !slices.ContainsFunc(w.requests, func(r request) bool {
				return !r.held && slices.Contains(r.carries, protocol.HoldRef{Key: h.key, Fence: int64(h.id)})
			}))
		})
	}
	for _, r := range w.requests {
		if !r.held {
			waits = append(waits, r.waitID())
		}
	}
	return waits
}

// ask adds a request. A task may wait for several locks at once, as the workers under one hold do.
func (w *world) ask(t *rapid.T, limits []int) {
	w.made++
	r := request{
		id: w.made, task: rapid.IntRange(0, 3).Draw(t, "task"), key: rapid.SampledFrom(keys).Draw(t, "key"),
		limit: rapid.SampledFrom(limits).Draw(t, "limit"), bounded: rapid.IntRange(0, 9).Draw(t, "bounded") == 5,
	}
	for _, h := range w.requests {
		if h.held && h.task == r.task {
			r.carries = append(r.carries, protocol.HoldRef{Key: h.key, Fence: int64(h.id)})
		}
	}
	w.requests = append(slices.Clone(w.requests), r)
	w.admit()
}

// change makes up to most requests, releases and withdrawals.
func (w *world) change(t *rapid.T, most int, limits []int) {
	for range most - rapid.IntRange(0, most).Draw(t, "fewer") {
		if len(w.requests) == 0 || rapid.IntRange(0, 3).Draw(t, "kind") < 3 {
			w.ask(t, limits)
			continue
		}
		id := rapid.SampledFrom(w.requests).Draw(t, "ends").id
		*w = w.without(func(r request) bool { return r.id == id })
	}
}

func (w world) entries(key string) []protocol.Entry {
	var holders, line []protocol.Entry
	for _, r := range w.requests {
		id := r.waitID()
		e := protocol.Entry{ID: id.Place, Owner: id.Owner, TTL: protocol.PlaceLease, Limit: r.limit, Since: protocol.ServerTime(r.id), Bounded: r.bounded}
		switch {
		case r.key != key:
		case r.held:
			e.Fence, e.Count = int64(r.id), 1
			holders = append(holders, e)
		default:
			e.Holds = r.carries
			line = append(line, e)
		}
	}
	return append(holders, line...)
}

// graph reads what a client would that begins with the locks of holds.
func (w world) graph(holds ...protocol.HoldRef) *deadlock.Graph {
	var g deadlock.Graph
	for ; len(holds) > 0; holds = holds[1:] {
		if key := holds[0].Key; !g.Has(key) {
			holds = append(holds, g.Add(key, w.entries(key))...)
		}
	}
	return &g
}

// victims has each waiter decide for itself, as if each were in a process of its own.
func (w world) victims(t *rapid.T) map[deadlock.WaitID]bool {
	victims := map[deadlock.WaitID]bool{}
	for _, r := range w.requests {
		g := w.graph(slices.Clone(r.carries)...)
		if cycle := g.Victims()[r.waitID()]; cycle != nil {
			if victims[r.waitID()] = true; !g.Confirms(cycle) {
				t.Fatalf("the cycle of %v is not in its own graph", r.waitID())
			}
		}
	}
	return victims
}

var (
	// With two permits or more, a waiter needs only some of the holders to go. The search leaves that alone.
	decidedLimits = []int{protocol.Exclusive, protocol.Shared, protocol.Shared, 1}
	allLimits     = []int{protocol.Exclusive, protocol.Shared, 2, 3, 1}
)

func TestOnceTheVictimsHaveFailedNobodyIsStuck(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var w world
		w.change(t, 14, decidedLimits)
		victims := w.victims(t)
		if stuck := w.without(func(r request) bool { return victims[r.waitID()] }).stuck(); len(stuck) > 0 {
			t.Fatalf("%v are stuck after %v have failed, in %+v", stuck, victims, w)
		}
	})
}

func TestEachVictimIsStuckEvenOnceTheOthersHaveFailed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var w world
		w.change(t, 14, rapid.SampledFrom([][]int{decidedLimits, allLimits}).Draw(t, "limits"))
		victims := w.victims(t)
		for victim := range victims {
			rest := w.without(func(r request) bool { return victims[r.waitID()] && r.waitID() != victim })
			if !slices.Contains(rest.stuck(), victim) {
				t.Fatalf("%v need not fail with %v, in %+v", victim, slices.Collect(maps.Keys(victims)), w)
			}
		}
	})
}

func TestAConfirmedCycleWasADeadlockBetweenTheTwoReadings(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var w world
		limits := rapid.SampledFrom([][]int{decidedLimits, allLimits}).Draw(t, "limits")
		read := func() (g deadlock.Graph) {
			for _, key := range rapid.Permutation(keys).Draw(t, "order") {
				g.Add(key, w.entries(key))
				w.change(t, 3, limits)
			}
			return g
		}
		w.change(t, 8, limits)
		first := read()
		stuck := w.stuck()
		second := read()
		for victim, cycle := range first.Victims() {
			if second.Confirms(cycle) && !slices.Contains(stuck, victim) {
				t.Fatalf("%v is a victim, but only %v were stuck", victim, stuck)
			}
		}
	})
}
