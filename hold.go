package reentrant

import (
	"context"
	"fmt"
	"weak"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/hold"
	"github.com/reentrant/reentrant/internal/protocol"
)

// A Hold is one level of a lock: what one successful acquisition made. Its methods may be called
// from any goroutine.
type Hold struct {
	level   *level
	context levelContext
}

// A level is what the client keeps of a Hold. It stands apart so that the client can tell when the
// program has dropped the Hold and its ctx.
type level struct {
	grant     *grant
	scope     scope
	ctx       context.Context // users get it inside a levelContext
	cancel    context.CancelCauseFunc
	caller    callSite
	by        entryPoint
	contended bool

	// Guarded by grant.mu.
	reported   bool // it has been logged as forgotten
	state      hold.Level[*level]
	handle     *Hold // nil once weakHandle has taken its place
	weakHandle weak.Pointer[Hold]
	announced  clock.Instant // when hooks were told of the level; 0 if they were not
	extra      *levelExtra
}

// levelExtra is what few levels need. It stands apart so that a million holds stay small.
type levelExtra struct {
	turn          chan struct{} // closed when a re-entry's wait for its turn is over
	cleanup       context.Context
	cancelCleanup context.CancelCauseFunc
	ctxEnded      clock.Instant // when its ctx was first seen to have ended
}

func (l *level) rare() *levelExtra {
	if l.extra == nil {
		l.extra = new(levelExtra)
	}
	return l.extra
}

// newHold makes l a level of g, under the acquisition's ctx. parent is the level that it re-enters, or nil.
func (a *acquisition) newHold(l *level, g *grant, parent *level) *Hold {
	l.grant, l.by, l.caller = g, a.by, a.caller
	l.state.Value, l.state.Goroutine = l, a.goroutine
	l.scope = scope{level: l, named: a.named, outer: scopeOf(a.ctx)}
	if parent != nil {
		if l.state.Parent = &parent.state; l.scope.outer.level == parent {
			l.scope.outer = l.scope.outer.outer // the level leads to its parent, so lookups stay short in deep nesting
		}
	}
	l.ctx, l.cancel = context.WithCancelCause(a.ctx)
	l.handle = l.newHandle()
	return l.handle
}

func (l *level) newHandle() *Hold {
	h := &Hold{level: l}
	h.context = levelContext{l.ctx, h}
	return h
}

// hold returns the level's Hold.
func (l *level) hold() *Hold {
	l.grant.mu.Lock()
	defer l.grant.mu.Unlock()
	if l.handle != nil {
		return l.handle
	}
	if h := l.weakHandle.Value(); h != nil {
		return h
	}
	return l.newHandle()
}

// Context returns a ctx for clean-up. It carries the hold and ends with it, but unlike the ctx that
// Lock returned, it is not cancelled with the caller's.
func (h *Hold) Context() context.Context {
	l := h.level
	l.grant.mu.Lock()
	defer l.grant.mu.Unlock()
	extra := l.rare()
	if extra.cleanup == nil {
		extra.cleanup, extra.cancelCleanup = context.WithCancelCause(context.WithoutCancel(l.ctx))
		if cause := l.state.Cause(); cause != nil {
			extra.cancelCleanup(cause)
		}
	}
	return &levelContext{extra.cleanup, h}
}

// Fence returns the grant's fencing token, which is above that of every earlier grant of the name
// and the same at every level. Storage that refuses a token below the highest it has seen is safe
// even from a holder that was paused past its lease.
func (h *Hold) Fence() int64 { return h.level.grant.state.Fence() }

// Owner returns the owner that the lock is held under. If the holder had to wait, the first call takes
// a round trip, which lets others present that owner.
func (h *Hold) Owner() Owner { return h.level.grant.revealOwner() }

// Count returns the hold count that this acquisition made: 1 for the outermost.
func (h *Hold) Count() int { return h.level.count() }

func (l *level) count() int {
	l.grant.mu.Lock()
	defer l.grant.mu.Unlock()
	return l.state.Count()
}

// Downgrade makes an exclusive hold shared, with no moment in which a writer could get in. The hold keeps
// its ctx and its fence, and readers at the front of the line join it.
//
// It must be the hold's only level in any process, since the others count on keeping readers out. Otherwise,
// and for a permit, the error is [ErrInvalid] and nothing has changed. A shared hold stays as it is.
//
// After any other error, treat the hold as shared. Readers may still be kept out until a later call succeeds.
func (h *Hold) Downgrade() error {
	if h == nil {
		return lockError("downgrade", "", ErrNotHeld)
	}
	return lockError("downgrade", h.level.grant.name, h.level.downgrade())
}

func (l *level) downgrade() error {
	g := l.grant
	if live, err := l.liveLevel(); live != l {
		return ErrNotHeld
	} else if err != nil {
		return err
	}
	if err := g.reveal(); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if tell, err := g.state.Downgrade(clock.Now(), &l.state); !tell {
		return err
	}
	result := g.doLocked(protocol.VerbDowngrade)
	return g.state.Downgraded(clock.Now(), &result)
}

// liveLevel is hold.Grant.LiveLevel for l.
func (l *level) liveLevel() (*level, error) {
	l.grant.mu.Lock()
	defer l.grant.mu.Unlock()
	live, err := l.grant.state.LiveLevel(clock.Now(), &l.state)
	if live == nil {
		return nil, err
	}
	return live.Value, err
}

// A levelContext is a ctx that carries a Hold.
type levelContext struct {
	context.Context
	hold *Hold
}

func (c *levelContext) Value(key any) any {
	if key == (scopeKey{}) {
		return &c.hold.level.scope
	}
	return c.Context.Value(key)
}

// Err looks at the deadline of every hold that the ctx carries, because a process that wakes from a
// pause may ask before its timers fire.
func (c *levelContext) Err() error {
	if err := c.Context.Err(); err != nil {
		return err
	}
	for s, now := &c.hold.level.scope, clock.Now(); s != nil; s = s.outer {
		if s.level != nil && s.level.grant.overdue(now) {
			g := s.level.grant
			g.mu.Lock()
			g.state.Check(now)
			g.mu.Unlock()
		}
	}
	return c.Context.Err()
}

func (c *levelContext) String() string {
	return fmt.Sprintf("reentrant.Hold(%q)", c.hold.level.grant.name)
}
