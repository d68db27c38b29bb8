package reentrant

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"time"
)

// errLevelEnded sends a re-entry back to look at its ctx again.
var errLevelEnded = errors.New("the level ended")

// A turn is a re-entry that waits because another goroutine is inside.
//
// Sharing a ctx must not be enough to be inside together, or ten workers under one hold would all
// "have" the lock. So the levels form a stack, and a re-entry goes ahead only from the top: its ctx
// carries the top level, or its goroutine took it.
type turn struct {
	hold   *Hold
	place  *list.Element // in hold.via.turns
	called chan struct{} // closed when hold has been pushed, or hold.via has ended
}

// reenter pushes a level on the hold that ctx carries. It returns nil, nil if there is none.
// Unless re-entry is local, Redis has yet to count the level.
func (r *request) reenter(ctx context.Context, name string) (*Hold, error) {
	for again := false; ; again = true {
		via, err := scopeOf(ctx).standing(r.client, name)
		switch {
		case via == nil && again && r.named:
			return nil, ErrNotHeld // as its owner, every queued worker would get in at once
		case via == nil:
			return nil, nil //nolint:nilnil // a stranger is no failure
		case err != nil:
			return nil, err
		case r.limit < via.grant.receipt.limit:
			return nil, ErrUpgrade
		}
		h := r.newHold(ctx, via.grant, via)
		if err = contextError(h.ctx); err == nil {
			err = r.takeTurn(ctx, h)
		}
		if err == nil {
			return h, nil
		}
		h.cancel(err)
		if !errors.Is(err, errLevelEnded) {
			return nil, err
		}
	}
}

func (r *request) takeTurn(ctx context.Context, h *Hold) error {
	g := h.grant
	t, err := g.pushOrQueue(h, r.maxWait > 0)
	if t == nil {
		return err
	}

	r.waited = true
	expired, stop := r.waitLimit()
	defer stop()
	err = errLevelEnded
	select {
	case <-t.called:
	case <-ctx.Done():
		err = contextError(ctx)
	case <-expired:
		err = ErrBusy
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if h.stacked {
		return nil // the turn came first
	}
	g.unqueueLocked(t)
	return err
}

func (g *grant) pushOrQueue(h *Hold, mayWait bool) (*turn, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case h.via.cause != nil:
		return nil, errLevelEnded
	case g.depth >= maxDepth:
		return nil, fmt.Errorf("the depth of nesting is limited to %d", maxDepth)
	case g.top == h.via || g.top.goid == h.goid || g.receipt.limit == unlimited:
		g.pushLocked(h)
		return nil, nil //nolint:nilnil // no turn is needed
	case !mayWait:
		return nil, ErrBusy
	}

	if h.via.turns == nil {
		h.via.turns = list.New()
	}
	if g.turnByGoid == nil {
		g.turnByGoid = map[int64]*turn{}
	}
	t := &turn{hold: h, called: make(chan struct{})}
	t.place, g.turnByGoid[h.goid] = h.via.turns.PushBack(t), t
	return t, nil
}

func (g *grant) unqueueLocked(t *turn) {
	if t.place != nil {
		t.hold.via.turns.Remove(t.place)
		delete(g.turnByGoid, t.hold.goid)
		t.place = nil
		close(t.called)
	}
}

func (h *Hold) firstTurnLocked() *turn {
	if h.turns == nil || h.turns.Len() == 0 {
		return nil
	}
	t, _ := h.turns.Front().Value.(*turn)
	return t
}

// passTurnLocked lets in the next re-entry that the top level allows.
func (g *grant) passTurnLocked() {
	if g.top == nil || len(g.turnByGoid) == 0 {
		return
	}
	t := g.top.firstTurnLocked()
	if t == nil {
		t = g.turnByGoid[g.top.goid]
	}
	if t != nil {
		g.pushLocked(t.hold)
		g.unqueueLocked(t)
	}
}

func (h *Hold) dismissTurnsLocked() {
	for t := h.firstTurnLocked(); t != nil; t = h.firstTurnLocked() {
		h.grant.unqueueLocked(t)
	}
}

// countOp returns the op that tells Redis the grant's count, or nil if Redis needs no telling.
func (g *grant) countOp() (_ *op, drops int64) {
	if g.local() {
		return nil, 0
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.countOpLocked(), g.drops
}

func (g *grant) countOpLocked() *op {
	g.thin = false
	return g.client.store.newOp(verbKeep, g.key, g.receipt.text, g.keepParametersLocked(0), time.Now())
}

// awaitCounted waits until Redis has counted the re-entry h. o and drops come from countOp, and o
// has been started.
func (r *request) awaitCounted(ctx context.Context, h *Hold, o *op, drops int64) error {
	g, s := h.grant, r.client.store
	for o != nil {
		result := s.await(ctx, o, r.answerLimit(time.Now()), r.client.crew.Stopping())
		if result.err != nil {
			return result.err
		}
		g.mu.Lock()
		g.keptLocked(result.reply, 0)
		g.checkLocked()
		err := h.cause
		if err == nil && isLoss(h.via.cause) {
			err = ErrLost
		}
		h.count, h.counted = result.count, result.drops <= drops
		counted := h.counted
		g.mu.Unlock()
		if err != nil || counted {
			return err
		}
		o, drops = g.countOp()
		s.start(o)
	}
	return nil
}
