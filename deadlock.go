package reentrant

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/deadlock"
	"github.com/reentrant/reentrant/internal/protocol"
)

const (
	// searchInterval is longer than a waiter's poll, so that the search makes fewer requests than the polls.
	searchInterval = 1200 * time.Millisecond
	// newWait is the age up to which a wait is in every search. That makes two, or three at most.
	newWait = slowWait + 2*(searchInterval+scanInterval)

	leastReads  = 64 // a search may read this many locks for older waits, however few polls there are
	readsAtOnce = 256
)

var errInOwnDo = fmt.Errorf("%w: this goroutine is inside a Do that holds the lock; "+
	"pass on the ctx that Do gave to fn, and use the same Client", ErrDeadlock)

// searchForDeadlocks ends each of this client's waits that is the victim of a deadlock.
func (c *Client) searchForDeadlocks() {
	t := &c.table
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.waits.searching = false
	}()

	var first, second deadlock.Graph
	waits, held := t.waitsToSearch()
	for len(held) > 0 {
		held = c.readLocks(&first, held)
	}
	cycles := map[*wait][]deadlock.Step{}
	for id, cycle := range first.Victims() {
		if w := waits[id]; w != nil {
			cycles[w] = cycle
			for _, step := range cycle {
				held = append(held, protocol.HoldRef{Key: step.Key})
			}
		}
	}
	c.readLocks(&second, held)
	dos := runningDos{}
	for w, cycle := range cycles {
		// Redis may still list a hold that has ended here, as after Close, and that will expire.
		last := cycle[len(cycle)-1]
		if second.Confirms(cycle) && slices.Contains(w.heldMeanwhile(dos), protocol.HoldRef{Key: last.Key, Fence: last.Holder.Fence}) {
			t.failWait(w, c.deadlockError(cycle, len(dos.around(w)) > 0))
		}
	}
}

func (t *table) failWait(w *wait, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w.deadlock.Store(&err)
	w.notifyLocked(protocol.Notice{})
}

// waitsForOwnTurn reports whether w presents a token with which its goroutine is already inside a Do. Such
// a wait has no place in line, so no search would find it.
func (w *wait) waitsForOwnTurn(dos runningDos) bool {
	maker := w.grant.state.Terms.Maker
	return maker != "" && slices.ContainsFunc(dos.around(w), func(g *grant) bool {
		terms := g.state.Terms
		return terms.Maker == maker && terms.Limit == protocol.Exclusive && terms.MaxHold == 0
	})
}

// waitsToSearch returns the waits that are slow and hold something, and the holds to begin the search with.
//
// A victim is its cycle's newest wait, so nearly all are found by their first searches. Where many older
// waits share places, and so make few polls, a random part of them is searched each time.
func (t *table) waitsToSearch() (waits map[deadlock.WaitID]*wait, held []protocol.HoldRef) {
	t.mu.Lock()
	defer t.mu.Unlock()
	waits = map[deadlock.WaitID]*wait{}
	now, readsLeft := clock.Now(), max(leastReads, len(t.waiting))
	for w := range t.waits.all {
		if len(w.holds) == 0 {
			continue
		}
		g := w.grant
		waits[deadlock.WaitID{Key: g.state.Key, Place: g.party.leader.id, Owner: g.state.Owner}] = w
		if now.Sub(w.began) < newWait {
			held = append(held, w.holds...)
		} else if readsLeft > 0 {
			held, readsLeft = append(held, w.holds...), readsLeft-len(w.holds)
		}
	}
	return waits, held
}

// readLocks adds the locks of holds to graph, and returns what their waiters hold in turn.
func (c *Client) readLocks(graph *deadlock.Graph, holds []protocol.HoldRef) (further []protocol.HoldRef) {
	var mu sync.Mutex // guards graph and further
	var reads errgroup.Group
	reads.SetLimit(readsAtOnce)
	begun := map[string]bool{}
	for _, ref := range holds {
		mu.Lock()
		known := graph.Has(ref.Key)
		mu.Unlock()
		if known || begun[ref.Key] || c.group.Stopped() {
			continue
		}
		begun[ref.Key] = true
		reads.Go(func() error {
			// A lock that cannot be read blocks nobody, so an outage delays the news and never invents it.
			entries, _, _ := c.readEntries(context.Background(), ref.Key, inspectPage, false)
			mu.Lock()
			defer mu.Unlock()
			further = append(further, graph.Add(ref.Key, entries)...)
			return nil
		})
	}
	_ = reads.Wait() // none fails
	return further
}

func (c *Client) deadlockError(cycle []deadlock.Step, inOwnDo bool) error {
	if len(cycle) == 1 && inOwnDo {
		return errInOwnDo
	}
	steps := make([]string, len(cycle))
	for i, step := range cycle {
		steps[i] = fmt.Sprintf("waits for %.256q, held by %s", c.config.prefix.Name(step.Key), describe(step.Holder))
	}
	return fmt.Errorf("%w: this call %s, whose ctx this call carries", ErrDeadlock, strings.Join(steps, ", which "))
}
