package reentrant

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"weak"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant/internal/deadlock"
	"github.com/reentrant/reentrant/internal/protocol"
)

const (
	// searchInterval is longer than a waiter's poll, so that the search makes fewer requests than the polls.
	searchInterval = 1200 * time.Millisecond
	readsAtOnce    = 256
)

// openClients lets a wait find a hold that its goroutine has through another client.
var openClients sync.Map // weak.Pointer[Client] → struct{}

// heldMeanwhile returns the holds that cannot be released until w has ended or its caller gives up.
func (w *wait) heldMeanwhile() (holds []protocol.HoldRef) {
	add := func(g *grant) {
		if ref := (protocol.HoldRef{Key: g.state.Key, Fence: g.state.Fence()}); !slices.Contains(holds, ref) {
			holds = append(holds, ref)
		}
	}
	// Releasing a hold that the ctx carries cancels the wait, unless WithoutCancel lies between them.
	// Then the hold counts only if the waiter is inside its Do.
	cancels := cancelsThrough(w.ctx)
	for s := scopeOf(w.ctx); s != nil; s = s.outer {
		if s.level == nil {
			continue
		}
		if live, err := s.level.liveLevel(); err == nil && (cancels || live.inDoOf(w.goroutine)) {
			add(live.grant)
		}
		cancels = cancels && cancelsThrough(s.level.ctx)
	}
	for _, g := range w.ownDos() {
		add(g)
	}
	return holds
}

func (l *level) inDoOf(goroutine int64) bool { return l.by == byDo && l.state.Goroutine == goroutine }

// ownDos returns the holds, of any client, by which the waiting goroutine is inside a Do of the key
// that it waits for.
func (w *wait) ownDos() (grants []*grant) {
	key := w.grant.state.Key
	for pointer := range openClients.Range {
		c := pointer.(weak.Pointer[Client]).Value() //nolint:forcetypeassert // nothing else is stored
		if c == nil {
			openClients.Delete(pointer)
			continue
		}
		for g := range c.table.holdsOn(c.config.prefix.Name(key)) {
			for l := range g.state.Levels {
				if g.state.Key == key && l.inDoOf(w.goroutine) && l.state.Cause() == nil {
					grants = append(grants, g)
				}
			}
		}
	}
	return grants
}

// searchForDeadlocks ends each of this client's waits that is the victim of a deadlock.
func (c *Client) searchForDeadlocks() {
	t, slow := &c.table, map[deadlock.WaitID]*wait{}
	var held []protocol.HoldRef
	t.mu.Lock()
	for w := range t.waits.all {
		if g := w.grant; len(w.holds) > 0 {
			slow[deadlock.WaitID{Key: g.state.Key, Place: g.party.leader.id, Owner: g.state.Owner}] = w
			held = append(held, w.holds...)
		}
	}
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.waits.searching = false
	}()

	var graph, second deadlock.Graph
	for len(held) > 0 {
		held = c.readLocks(&graph, held)
	}
	cycles := map[*wait][]deadlock.Step{}
	for id, w := range slow {
		if cycle := graph.Cycle(id); cycle != nil {
			cycles[w] = cycle
			for _, step := range cycle {
				held = append(held, protocol.HoldRef{Key: step.Key})
			}
		}
	}
	c.readLocks(&second, held)
	for w, cycle := range cycles {
		if second.Confirms(cycle) {
			w.deadlock.Store(new(c.deadlockError(w, cycle)))
			t.mu.Lock()
			w.notifyLocked(protocol.Notice{})
			t.mu.Unlock()
		}
	}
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

func (c *Client) deadlockError(w *wait, cycle []deadlock.Step) error {
	if len(cycle) == 1 && len(w.ownDos()) > 0 {
		return fmt.Errorf("%w: this goroutine is inside a Do that holds the lock; "+
			"pass on the ctx that Do gave to fn, and use the same Client", ErrDeadlock)
	}
	steps := make([]string, len(cycle))
	for i, step := range cycle {
		steps[i] = fmt.Sprintf("waits for %.256q, held by %s", c.config.prefix.Name(step.Key), describe(&step.Holder))
	}
	return fmt.Errorf("%w: this call %s, whose ctx this call carries", ErrDeadlock, strings.Join(steps, ", which "))
}
