package compat

import (
	"testing"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/compat/worker"
	"github.com/reentrant/reentrant/internal/redistest"
)

// A pairTest leads two processes step by step. The first is the first to hold the lock.
type pairTest func(t *testing.T, first, second *process)

var pairTests = map[string]pairTest{
	"hand-off":      testHandOff,
	"inspect":       testInspect,
	"one owner":     testOneOwner,
	"readers meet":  testReadersMeet,
	"permits count": testPermitsCount,
}

func testPair(f *fleet, test pairTest, first, second version) {
	test(f.t, f.start(first), f.start(second))
	f.checkNoLocks()
}

const name = "a"

var unlock = worker.Order{Verb: worker.Unlock}

func lock(room worker.Room, owner reentrant.Owner) worker.Order {
	return worker.Order{Verb: worker.Lock, Name: name, Room: room, Owner: owner}
}

func (p *process) inspect() reentrant.State {
	p.t.Helper()
	return p.do(worker.Order{Verb: worker.Inspect, Name: name}).State
}

func (p *process) isKeptOut(room worker.Room) {
	p.t.Helper()
	p.send(worker.Order{Verb: worker.TryLock, Name: name, Room: room})
	if a := p.receive(); !a.Busy {
		p.t.Fatalf("%s got %+v, want ErrBusy", p.name, a)
	}
}

// sees checks that Inspect shows the mode and these holds, oldest first.
func (p *process) sees(room worker.Room, holds ...worker.Answer) {
	p.t.Helper()
	state := p.inspect()
	mode, limit := room.Mode()
	if state.Mode != mode || state.Limit != limit || len(state.Holders) != len(holds) ||
		state.Fence != holds[len(holds)-1].Fence || state.TTL <= 0 {
		p.t.Fatalf("%s sees %+v, want %s holders %+v", p.name, state, mode, holds)
	}
	for i, want := range holds {
		if got := state.Holders[i]; got.Owner != want.Owner || got.Count != want.Count || got.Fence != want.Fence || got.TTL <= 0 {
			p.t.Fatalf("%s sees holder %+v, want %+v", p.name, got, want)
		}
	}
}

// seesForeignLock reports whether p is a release that takes the lock for another library's. That is
// allowed only for an exclusive lock with a generated owner, which a later version may store compactly.
func (p *process) seesForeignLock() bool {
	p.t.Helper()
	state := p.inspect()
	return p.released && state.Mode == reentrant.ModeForeign && state.TTL > 0
}

func testHandOff(t *testing.T, first, second *process) {
	// A named owner's lock is never compact, so there the waiter has to join the line.
	for _, owner := range []reentrant.Owner{"", "request-7"} {
		held := first.do(lock(worker.Exclusive, owner))
		second.isKeptOut(worker.Exclusive)
		polls := owner == "" && second.seesForeignLock()
		second.send(lock(worker.Exclusive, ""))
		if !polls {
			redistest.Eventually(t, "the waiter is in line", func() bool { return len(first.inspect().Waiters) == 1 })
		}
		first.do(unlock)
		if !polls {
			first.isKeptOut(worker.Exclusive) // the lock is never free in between
		}
		if next := second.await(); next.Fence <= held.Fence {
			t.Fatalf("fence %d follows %d", next.Fence, held.Fence)
		}
		first.isKeptOut(worker.Exclusive)
		second.do(unlock)
	}
}

func testInspect(t *testing.T, first, second *process) {
	for _, room := range []worker.Room{worker.Exclusive, worker.Shared, 3} {
		for _, owner := range []reentrant.Owner{"", "request-7"} {
			held := first.do(lock(room, owner))
			if room != worker.Exclusive || owner != "" || !second.seesForeignLock() {
				second.sees(room, held)
			}
			first.do(unlock)
			if state := second.inspect(); state.Mode != reentrant.ModeFree {
				t.Fatalf("%s sees %+v, want a free lock", second.name, state)
			}
		}
	}
}

func testOneOwner(t *testing.T, first, second *process) {
	const owner = "request-7"
	unlockAsOwner := worker.Order{Verb: worker.UnlockAsOwner, Name: name, Owner: owner}
	held := first.do(lock(worker.Exclusive, owner))
	bothSee := func(count int) {
		t.Helper()
		held.Count = count
		for _, p := range []*process{first, second} {
			p.sees(worker.Exclusive, held)
			p.isKeptOut(worker.Exclusive)
		}
	}

	for i, p := range []*process{second, first} {
		if got := p.do(lock(worker.Exclusive, owner)); got.Count != i+2 || got.Fence != held.Fence {
			t.Fatalf("%s got %+v, want count %d and fence %d", p.name, got, i+2, held.Fence)
		}
		bothSee(i + 2)
	}
	first.do(unlockAsOwner)
	bothSee(2)
	second.do(unlockAsOwner)
	bothSee(1)
	second.do(unlockAsOwner) // the level that the other version took
}

func testReadersMeet(_ *testing.T, first, second *process) {
	a, b := first.do(lock(worker.Shared, "")), second.do(lock(worker.Shared, ""))
	first.sees(worker.Shared, a, b)
	second.sees(worker.Shared, a, b)
	first.do(unlock)
	first.isKeptOut(worker.Exclusive)
	second.do(unlock)
}

func testPermitsCount(_ *testing.T, first, second *process) {
	const room = 2
	a, b := first.do(lock(room, "")), second.do(lock(room, ""))
	for _, p := range []*process{first, second} {
		p.sees(room, a, b)
		p.isKeptOut(room)
	}
	first.do(unlock)
	first.sees(room, b, second.do(lock(room, "")))
	second.do(unlock)
	second.do(unlock)
}
