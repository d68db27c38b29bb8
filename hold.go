package reentrant

import (
	"context"
	"fmt"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/hold"
)

// A Hold is one level of a lock: what one successful acquisition made. Its methods may be called
// from any goroutine.
type Hold struct {
	grant     *grant
	scope     scope
	context   levelContext
	cancel    context.CancelCauseFunc
	by        entryPoint
	contended bool

	// Guarded by grant.mu.
	level     hold.Level[*Hold]
	announced clock.Instant // when hooks were told of the level; 0 if they were not
	extra     *holdExtra
}

// holdExtra is what few holds need. It stands apart so that a million holds stay small.
type holdExtra struct {
	turn          chan struct{} // closed when a re-entry's wait for its turn is over
	cleanup       *levelContext
	cancelCleanup context.CancelCauseFunc
}

func (h *Hold) rare() *holdExtra {
	if h.extra == nil {
		h.extra = new(holdExtra)
	}
	return h.extra
}

// initHold makes h a level of g, under the acquisition's ctx. parent is the level that it re-enters, or nil.
func (a *acquisition) initHold(h *Hold, g *grant, parent *Hold) {
	h.grant, h.by, h.contended = g, a.by, a.waitedFor == g.name
	h.level.Value, h.level.Goroutine = h, a.goroutine
	h.scope = scope{hold: h, named: a.named, outer: scopeOf(a.ctx)}
	if parent != nil {
		if h.level.Parent = &parent.level; h.scope.outer.hold == parent {
			h.scope.outer = h.scope.outer.outer // the level leads to its parent, so lookups stay short in deep nesting
		}
	}
	h.context.hold = h
	h.context.Context, h.cancel = context.WithCancelCause(a.ctx)
}

// Context returns a ctx for clean-up. It carries the hold and ends with it, but unlike the ctx that
// Lock returned, it is not cancelled with the caller's.
func (h *Hold) Context() context.Context {
	h.grant.mu.Lock()
	defer h.grant.mu.Unlock()
	extra := h.rare()
	if extra.cleanup == nil {
		ctx, cancel := context.WithCancelCause(context.WithoutCancel(h.context.Context))
		extra.cleanup, extra.cancelCleanup = &levelContext{ctx, h}, cancel
		if cause := h.level.Cause(); cause != nil {
			cancel(cause)
		}
	}
	return extra.cleanup
}

// Fence returns the grant's fencing token, which is above that of every earlier grant of the name
// and the same at every level. Storage that refuses a token below the highest it has seen is safe
// even from a holder that was paused past its lease.
func (h *Hold) Fence() int64 { return h.grant.state.Receipt().Fence }

// Owner returns the token that the lock is held under.
func (h *Hold) Owner() Owner { return Owner(h.grant.state.Owner) }

// Count returns the hold count that this acquisition made: 1 for the outermost.
func (h *Hold) Count() int {
	h.grant.mu.Lock()
	defer h.grant.mu.Unlock()
	return h.level.Count()
}

// liveLevel is hold.Grant.LiveLevel for h.
func (h *Hold) liveLevel() (*Hold, error) {
	h.grant.mu.Lock()
	defer h.grant.mu.Unlock()
	level, err := h.grant.state.LiveLevel(clock.Now(), &h.level)
	if level == nil {
		return nil, err
	}
	return level.Value, err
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

// Err looks at the deadline of every hold that the ctx carries, because a process that wakes from a
// pause may ask before its timers fire.
func (c *levelContext) Err() error {
	if err := c.Context.Err(); err != nil {
		return err
	}
	for s, now := &c.hold.scope, clock.Now(); s != nil; s = s.outer {
		if s.hold != nil && s.hold.grant.overdue(now) {
			g := s.hold.grant
			g.mu.Lock()
			g.state.Check(now)
			g.mu.Unlock()
		}
	}
	return c.Context.Err()
}

func (c *levelContext) String() string { return fmt.Sprintf("reentrant.Hold(%q)", c.hold.grant.name) }
