// Package deadlock finds waits that can never end. It has no clock, network, goroutine or mutex.
//
// A waiter that has waited for a second stores in its place what it holds. So the search runs against
// the direction of waiting: from a wait to its holds, from those to the waiters that they block, and on
// to what those hold. A wait that is reached from itself is in a deadlock.
package deadlock

import (
	"cmp"
	"slices"

	"github.com/reentrant/reentrant/internal/protocol"
)

// leastTTL is what the place of a waiter that is still asking has left. One with less may have given up.
const leastTTL = protocol.PlaceLease - protocol.PollInterval*3/2

// A WaitID names one wait.
type WaitID struct{ Key, Place, Owner string }

// A Step is one wait of a cycle, and the holder that it waits for.
type Step struct {
	Key            string
	Waiter, Holder protocol.Entry
}

// ID returns the id of the step's wait.
func (s Step) ID() WaitID { return WaitID{s.Key, s.Waiter.ID, s.Waiter.Owner} }

// A Graph is who blocks whom on the locks that have been read. The zero Graph is empty.
type Graph struct {
	locks map[string]*lock
	waits map[WaitID]*protocol.Entry // those that hold something
}

type lock struct {
	holders map[int64]protocol.Entry // by fence, those that stay until they are released
	blocked []*protocol.Entry        // the waiters that hold something, and need all of those to go
}

// Has reports whether the lock at key has been added.
func (g *Graph) Has(key string) bool { return g.locks[key] != nil }

// Add takes in one lock's entries, holders first. It returns what its blocked waiters hold.
func (g *Graph) Add(key string, entries []protocol.Entry) (held []protocol.HoldRef) {
	if g.locks == nil {
		g.locks, g.waits = map[string]*lock{}, map[WaitID]*protocol.Entry{}
	}
	l, owners := &lock{holders: map[int64]protocol.Entry{}}, map[string]bool{}
	g.locks[key] = l
	// Behind a waiter that does not fit, nobody moves. So a queued writer makes later readers wait for
	// the readers that are inside.
	stopped := false
	for i := range entries {
		switch e := &entries[i]; {
		case e.Fence != 0:
			owners[e.Owner], stopped = true, e.Limit == protocol.Exclusive
			if e.Count > 0 && !e.Bounded && (e.Limit == protocol.Exclusive || e.Limit == protocol.Shared) {
				l.holders[e.Fence] = *e
			}
		case owners[e.Owner], e.TTL < leastTTL: // it re-enters when it next asks, or may be dead
		default:
			if stopped = stopped || e.Limit != protocol.Shared; stopped && len(e.Holds) > 0 && len(l.holders) > 0 {
				l.blocked, g.waits[WaitID{key, e.ID, e.Owner}] = append(l.blocked, e), e
				held = append(held, e.Holds...)
			}
		}
	}
	return held
}

// Cycle returns a cycle of which the wait id is the victim, or nil. The victim is a cycle's youngest
// wait, so every client picks the same. The cycle begins with id, and each step waits for the next.
func (g *Graph) Cycle(id WaitID) []Step {
	start := g.waits[id]
	if start == nil {
		return nil
	}
	victim := Step{Key: id.Key, Waiter: *start}
	seen := map[*protocol.Entry]bool{}
	var search func(from *protocol.Entry) []Step
	search = func(from *protocol.Entry) []Step {
		for _, ref := range from.Holds {
			l := g.locks[ref.Key]
			if l == nil || l.holders[ref.Fence].Fence == 0 {
				continue
			}
			for _, waiter := range l.blocked {
				step := Step{ref.Key, *waiter, l.holders[ref.Fence]}
				if waiter == start {
					return []Step{step}
				}
				if !seen[waiter] && older(step, victim) {
					seen[waiter] = true
					if cycle := search(waiter); cycle != nil {
						return append(cycle, step)
					}
				}
			}
		}
		return nil
	}
	return search(start)
}

func older(a, b Step) bool {
	return cmp.Or(cmp.Compare(a.Waiter.Since, b.Waiter.Since), cmp.Compare(a.Key, b.Key),
		cmp.Compare(a.Waiter.ID, b.Waiter.ID), cmp.Compare(a.Waiter.Owner, b.Waiter.Owner)) < 0
}

// Confirms reports whether g has every step of a cycle that an earlier graph had. Locks are read one
// after another, so a cycle may be made of waits that never met. If each is there before and after some
// moment, they were all there at that moment.
func (g *Graph) Confirms(cycle []Step) bool {
	for i, step := range cycle {
		waiter, next := g.waits[step.ID()], g.waits[cycle[(i+1)%len(cycle)].ID()]
		if waiter == nil || next == nil || waiter.Since != step.Waiter.Since ||
			g.locks[step.Key].holders[step.Holder.Fence].Fence == 0 ||
			!slices.Contains(next.Holds, protocol.HoldRef{Key: step.Key, Fence: step.Holder.Fence}) {
			return false
		}
	}
	return true
}
