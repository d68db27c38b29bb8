package deadlock_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/reentrant/reentrant/internal/deadlock"
	"github.com/reentrant/reentrant/internal/protocol"
)

// In these tests a task's number is its owner, its fence on every lock, and when it began to wait.

func holder(task, limit int) protocol.Entry {
	return protocol.Entry{ID: "h" + strconv.Itoa(task), Owner: "h" + strconv.Itoa(task), Fence: int64(task), Count: 1, Limit: limit}
}

func waiter(task, limit int, holds ...string) protocol.Entry {
	e := protocol.Entry{ID: strconv.Itoa(task), Owner: strconv.Itoa(task), TTL: protocol.PlaceLease, Limit: limit, Since: protocol.ServerTime(task)}
	for _, key := range holds {
		e.Holds = append(e.Holds, protocol.HoldRef{Key: key, Fence: int64(task)})
	}
	return e
}

type locks map[string][]protocol.Entry

func (l locks) graph() *deadlock.Graph {
	var g deadlock.Graph
	for key, entries := range l {
		g.Add(key, entries)
	}
	return &g
}

const exclusive, shared = protocol.Exclusive, protocol.Shared

// opposite is two tasks that nest two names in opposite orders, with a change to the entries of "a".
func opposite(change func(holder, waiter *protocol.Entry)) locks {
	h, w := holder(1, exclusive), waiter(2, exclusive, "b")
	change(&h, &w)
	return locks{"a": {h, w}, "b": {holder(2, exclusive), waiter(1, exclusive, "a")}}
}

func TestVictims(t *testing.T) {
	const both = "2 waits for a of h1; 1 waits for b of h2; "
	for name, tc := range map[string]struct {
		locks locks
		want  string
	}{
		"opposite orders":                    {opposite(func(_, _ *protocol.Entry) {}), both},
		"a waiter that has stopped asking":   {opposite(func(_, w *protocol.Entry) { w.TTL = time.Second }), ""},
		"a member of a place on short lease": {opposite(func(h, w *protocol.Entry) { w.ID, w.TTL = h.ID, time.Second }), both},
		"a waiter with the holder's owner":   {opposite(func(h, w *protocol.Entry) { w.Owner = h.Owner }), ""},
		"a lock that only MinHold keeps":     {opposite(func(h, _ *protocol.Entry) { h.Count = 0 }), ""},
		"a newer grant of the same name":     {opposite(func(h, _ *protocol.Entry) { h.Fence = 9 }), ""},
		"an owner with a MaxHold in one of its places": {locks{"a": {
			{ID: "x", Owner: "h1", Fence: 1, Count: 1, Bounded: true}, holder(1, exclusive), waiter(1, exclusive, "a"),
		}}, ""},
		"a queued writer between two readers": {locks{
			"a": {holder(1, shared), waiter(2, exclusive), waiter(3, shared, "b")},
			"b": {holder(3, exclusive), waiter(1, exclusive, "a")},
		}, "3 waits for a of h1; 1 waits for b of h3; "},
		"a reader ahead of the writer": {locks{
			"a": {holder(1, shared), waiter(3, shared, "b"), waiter(4, exclusive)},
			"b": {holder(3, exclusive), waiter(1, exclusive, "a")},
		}, ""},
		"two cycles through one wait": {locks{
			"a": {holder(1, shared), holder(3, shared), waiter(2, exclusive, "b")},
			"b": {holder(2, exclusive), waiter(1, exclusive, "a"), waiter(3, exclusive, "a")},
		}, "2 waits for a of h1; 1 waits for b of h2; "},
	} {
		t.Run(name, func(t *testing.T) {
			got := ""
			for _, cycle := range tc.locks.graph().Victims() {
				for _, step := range cycle {
					got += fmt.Sprintf("%s waits for %s of %s; ", step.Waiter.Owner, step.Key, step.Holder.Owner)
				}
			}
			if got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestACycleThatHasChangedIsNotConfirmed(t *testing.T) {
	cycle := opposite(func(_, _ *protocol.Entry) {}).graph().Victims()[deadlock.WaitID{Key: "a", Place: "2", Owner: "2"}]
	for name, change := range map[string]func(h, w *protocol.Entry){
		"the waiter is another":        func(_, w *protocol.Entry) { w.ID = "9" },
		"the waiter has joined anew":   func(_, w *protocol.Entry) { w.Since++ },
		"the waiter has another hold":  func(_, w *protocol.Entry) { w.Holds[0].Fence++ },
		"the lock has been taken anew": func(h, _ *protocol.Entry) { h.Fence++ },
	} {
		if opposite(change).graph().Confirms(cycle) {
			t.Errorf("confirmed, though %s", name)
		}
	}
}
