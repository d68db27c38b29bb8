package reentrant

import (
	"context"
	"errors"
	"time"
)

// undoWait is how long a caller that already has its verdict waits for the clean-up, which then
// goes on without it.
const undoWait = 25 * time.Millisecond

var errUndone = errors.New("the acquisition was undone")

// undo takes back levels that the caller never got. Unlike a release it leaves no MinHold behind.
func undo(holds ...*Hold) {
	releases := beginReleases(holds, func(h *Hold) verb {
		if h.via == nil {
			return verbCancel
		}
		return verbRelease
	})
	for _, r := range releases {
		r.verdict = errUndone
		_ = r.finish()
	}
}

// withdrawOp ends an acquisition whose last request came to result, and returns the op that undoes
// it, or nil if it made nothing.
func (g *grant) withdrawOp(result outcome) *op {
	g.abandon()
	if !result.unsure && result.status != statusGranted {
		return nil
	}
	return g.freeOp(verbCancel, time.Now())
}

// cancel ends an acquisition and removes its place or its grant. It waits for that up to wait.
func (g *grant) cancel(wait time.Duration) error {
	g.abandon()
	s, o := g.client.store, g.freeOp(verbCancel, time.Now())
	s.start(o)
	return s.await(context.Background(), o, time.Now().Add(wait), nil).err
}

// awaitBriefly gives clean-up ops, which have been started, undoWait to finish.
func (s *store) awaitBriefly(ops ...*op) {
	limit := time.Now().Add(undoWait)
	for _, o := range ops {
		s.await(context.Background(), o, limit, nil)
	}
}

// abandon ends an acquisition that will not become a hold.
func (g *grant) abandon() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.state = abandoned
}

// straggled undoes what a late copy of the acquisition may have made after the hold was over.
func (g *grant) straggled() {
	g.mu.Lock()
	over := g.state == abandoned || (g.state != acquiring && g.depth == 0)
	g.mu.Unlock()
	if over {
		o := g.freeOp(verbCancel, time.Now())
		// The grant that the caller had is left to its release, which may still be on its way.
		o.parameters, o.interest = numbers(' ', g.receipt.fence), unwatched
		g.client.store.start(o)
	}
}
