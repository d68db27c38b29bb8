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
	Waiter, Holder *protocol.Entry
}

// ID returns the id of the step's wait.
func (s Step) ID() WaitID { return WaitID{s.Key, s.Waiter.ID, s.Waiter.Owner} }

// A Graph is who blocks whom on the locks that have been read. The zero Graph is empty.
type Graph struct {
	locks map[string]*lock
	waits map[WaitID]*wait
}

type lock struct {
	key     string
	holders map[int64]*protocol.Entry // by fence, those that stay until they are released
	waits   []*wait
}

// A wait is a waiter that holds something, and that cannot get in until all of its lock's holders have gone.
type wait struct {
	*protocol.Entry
	lock *lock
	// Nobody passes a waiter that needs the lock to be free. So a queued writer makes later readers wait
	// for the readers that are inside. These are such waiters, up to and including this one.
	stoppers []*protocol.Entry
}

// Has reports whether the lock at key has been added.
func (g *Graph) Has(key string) bool { return g.locks[key] != nil }

// Add takes in one lock's entries, holders first. It returns what its blocked waiters hold.
func (g *Graph) Add(key string, entries []protocol.Entry) (held []protocol.HoldRef) {
	if g.locks == nil {
		g.locks, g.waits = map[string]*lock{}, map[WaitID]*wait{}
	}
	l := &lock{key: key, holders: map[int64]*protocol.Entry{}}
	g.locks[key] = l

	owners, granted, bounded, limit := map[string]bool{}, map[string]bool{}, map[int64]bool{}, protocol.Shared
	for i := range entries {
		if e := &entries[i]; e.Fence != 0 {
			owners[e.Owner], granted[e.ID], limit = true, true, min(limit, e.Limit)
			if bounded[e.Fence] = bounded[e.Fence] || e.Bounded; bounded[e.Fence] {
				delete(l.holders, e.Fence)
			} else if e.Count > 0 {
				l.holders[e.Fence] = e
			}
		}
	}
	var stoppers []*protocol.Entry
	for i := range entries {
		e := &entries[i]
		// A holder's owner re-enters when it next asks. Those that wait in a granted place have its lease for a TTL.
		if len(l.holders) == 0 || owners[e.Owner] || e.TTL < leastTTL && !granted[e.ID] {
			continue
		}
		if !mayCoexist(limit, e.Limit) {
			stoppers = append(stoppers, e)
		}
		if len(stoppers) > 0 && len(e.Holds) > 0 {
			w := &wait{e, l, stoppers}
			l.waits, g.waits[WaitID{key, e.ID, e.Owner}] = append(l.waits, w), w
			held = append(held, e.Holds...)
		}
	}
	return held
}

// mayCoexist reports whether holders with these limits can ever be inside together.
func mayCoexist(a, b int) bool {
	return min(a, b) > 1 && (a == protocol.Shared) == (b == protocol.Shared)
}

// Victims returns the waits that must fail for all others to end, each with its cycle. A cycle begins
// with its victim, and each step waits for a hold of the next.
//
// Waits are taken oldest first, and one that closes a cycle among those that are left is a victim. So
// every client picks the same, a newer wait never changes the choice, and no victim could be spared.
func (g *Graph) Victims() map[WaitID][]Step {
	s := search{Graph: g, spared: map[*lock][]*wait{}, failed: map[*protocol.Entry]bool{}}
	cycles := map[WaitID][]Step{}
	for _, w := range slices.SortedFunc(slices.Values(g.suspects()), byAge) {
		if !slices.ContainsFunc(w.stoppers, func(e *protocol.Entry) bool { return !s.failed[e] }) {
			continue // it gets in once the victims ahead of it have left
		}
		if cycle := s.path(w, w, map[*lock]bool{}); cycle != nil {
			cycles[cycle[0].ID()], s.failed[w.Entry] = cycle, true
		} else {
			s.spared[w.lock] = append(s.spared[w.lock], w)
		}
	}
	return cycles
}

func byAge(a, b *wait) int {
	return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.lock.key, b.lock.key), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Owner, b.Owner))
}

// holder returns the lock and the holder that ref names, or nils if that hold blocks nobody for good.
func (g *Graph) holder(ref protocol.HoldRef) (*lock, *protocol.Entry) {
	if l := g.locks[ref.Key]; l != nil && l.holders[ref.Fence] != nil {
		return l, l.holders[ref.Fence]
	}
	return nil, nil
}

// suspects returns the waits from which some cycle can be reached. It takes linear time, and spares a
// crowd that is in no deadlock a search from each of its waits.
func (g *Graph) suspects() (waits []*wait) {
	reaches := map[*lock]bool{}
	var suspect func(*wait) bool
	suspect = func(w *wait) bool {
		return slices.ContainsFunc(w.Holds, func(ref protocol.HoldRef) bool {
			l, _ := g.holder(ref)
			if _, seen := reaches[l]; l != nil && !seen {
				reaches[l] = true // to meet it again on the way is to have found a cycle
				reaches[l] = slices.ContainsFunc(l.waits, suspect)
			}
			return reaches[l]
		})
	}
	for _, w := range g.waits {
		if suspect(w) {
			waits = append(waits, w)
		}
	}
	return waits
}

// A search is what has been decided of the older waits.
type search struct {
	*Graph
	spared map[*lock][]*wait
	failed map[*protocol.Entry]bool
}

// path returns the steps by which target waits for a hold of from, through spared waits, or nil.
func (s *search) path(target, from *wait, seen map[*lock]bool) []Step {
	for _, ref := range from.Holds {
		l, holder := s.holder(ref)
		if l == target.lock {
			return []Step{{l.key, target.Entry, holder}}
		}
		if l == nil || seen[l] {
			continue
		}
		seen[l] = true
		for _, w := range s.spared[l] {
			if steps := s.path(target, w, seen); steps != nil {
				return append(steps, Step{l.key, w.Entry, holder})
			}
		}
	}
	return nil
}

// Confirms reports whether g has every step of a cycle that an earlier graph had. Locks are read one
// after another, so a cycle may be made of waits that never met. If each is there before and after some
// moment, they were all there at that moment.
func (g *Graph) Confirms(cycle []Step) bool {
	for i, step := range cycle {
		ref := protocol.HoldRef{Key: step.Key, Fence: step.Holder.Fence}
		waiter, next := g.waits[step.ID()], g.waits[cycle[(i+1)%len(cycle)].ID()]
		if _, holder := g.holder(ref); holder == nil || waiter == nil || next == nil ||
			waiter.Since != step.Waiter.Since || !slices.Contains(next.Holds, ref) {
			return false
		}
	}
	return true
}
