package reentrant

import (
	"container/list"
	"context"
	"fmt"
	"time"
)

// A Hold is one level of a lock: what one successful acquisition made. Its methods may be called
// from any goroutine.
type Hold struct {
	grant  *grant
	via    *Hold // the level that this one re-entered through
	goid   int64 // the goroutine that took it
	scope  scope
	ctx    context.Context // cancelled by cancel or by the parent; users get a levelContext
	cancel context.CancelCauseFunc
	by     entryPoint

	// Guarded by grant.mu.
	above, below *Hold
	stacked      bool
	counted      bool // Redis has the level, or never will because re-entry is local
	unlocked     bool
	count        int
	cause        error      // why the level ended; nil while it lasts
	turns        *list.List // re-entries that wait for this level to be on top
	cleanup      *levelContext
	cancelClean  context.CancelCauseFunc
	announced    time.Time // when hooks were told of the level; zero if they were not

	context levelContext
}

func (r *request) newHold(parent context.Context, g *grant, via *Hold) *Hold {
	h := &Hold{grant: g, via: via, goid: r.goid, by: r.by}
	h.scope = scope{owner: g.owner, hold: h, outer: scopeOf(parent)}
	if outer := h.scope.outer; outer != nil {
		h.scope.named = outer.named
		if via != nil && outer.hold == via {
			h.scope.outer = outer.outer // h.via leads there; this keeps lookups short in deep nesting
		}
	}
	h.ctx, h.cancel = context.WithCancelCause(parent)
	h.context = levelContext{h.ctx, h}
	return h
}

// Context returns a ctx for clean-up. It carries the hold and ends with it, but unlike the ctx that
// Lock returned, it is not cancelled with the caller's.
func (h *Hold) Context() context.Context {
	h.grant.mu.Lock()
	defer h.grant.mu.Unlock()
	if h.cleanup == nil {
		ctx, cancel := context.WithCancelCause(context.WithoutCancel(h.ctx))
		h.cleanup, h.cancelClean = &levelContext{ctx, h}, cancel
		if h.cause != nil {
			cancel(h.cause)
		}
	}
	return h.cleanup
}

// Fence returns the grant's fencing token, which is above that of every earlier grant of the name
// and the same at every level. Storage that refuses a token below the highest it has seen is safe
// even from a holder that was paused past its lease.
func (h *Hold) Fence() int64 { return h.grant.receipt.fence }

// Owner returns the token that the lock is held under.
func (h *Hold) Owner() Owner { return h.grant.owner }

// Count returns the hold count that this acquisition made: 1 for the outermost.
func (h *Hold) Count() int {
	h.grant.mu.Lock()
	defer h.grant.mu.Unlock()
	return h.count
}

// endLocked cancels the level's contexts, and reports whether hooks must now be told.
func (h *Hold) endLocked(cause error) bool {
	if h.cause != nil {
		return false
	}
	h.cause = cause
	h.cancel(cause)
	if h.cancelClean != nil {
		h.cancelClean(cause)
	}
	h.dismissTurnsLocked()
	return !h.announced.IsZero()
}

// standing returns the nearest level, from h outwards, that has not been released, and ErrLost or
// ErrClosed if that no longer holds the lock. If all are released it returns nil and ErrNotHeld.
func (h *Hold) standing() (*Hold, error) {
	g := h.grant
	g.mu.Lock()
	defer g.mu.Unlock()
	g.checkLocked()
	for level := h; level != nil; level = level.via {
		switch {
		case level.cause == nil:
			return level, nil
		case !level.unlocked || isLoss(level.cause):
			return level, level.cause
		}
	}
	if g.state == lost {
		return h, ErrLost
	}
	return nil, ErrNotHeld
}

// A levelContext is a ctx that carries a Hold.
type levelContext struct {
	context.Context
	hold *Hold
}

func (c *levelContext) Value(key any) any {
	if key == (scopeKey{}) {
		return &c.hold.scope
	}
	return c.Context.Value(key)
}

// Err looks at the clock, because a process that wakes from a pause may ask before its timers fire.
func (c *levelContext) Err() error {
	if err := c.Context.Err(); err != nil {
		return err
	}
	if g := c.hold.grant; g.overdue() {
		g.mu.Lock()
		g.checkLocked()
		g.mu.Unlock()
	}
	return c.Context.Err()
}

func (c *levelContext) String() string { return fmt.Sprintf("reentrant.Hold(%q)", c.hold.grant.name) }
