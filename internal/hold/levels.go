package hold

import (
	"errors"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
)

// This file is what a grant does with its levels: re-entry, release, and keeping the count in Redis exact.

// Enter pushes a re-entry that asks for limit, or queues it until the Observer hears WaitEnded.
func (g *Grant[T]) Enter(l *Level[T], limit int, mayWait bool) error {
	if limit < g.receipt.Limit {
		return errs.ErrUpgrade
	}
	turns := WaitForTurn
	if g.receipt.Limit == protocol.Shared {
		turns = NoTurns
	} else if !mayWait {
		turns = FailIfTaken
	}
	return g.stack.Enter(l, turns)
}

// Unqueue ends a level's wait for its turn.
func (g *Grant[T]) Unqueue(l *Level[T]) { g.stack.Unqueue(l) }

// LiveLevel returns the nearest level, from l outwards, that has not been released. The error is
// ErrLost or ErrClosed if that level no longer holds the lock. If all have been released, it returns
// nil and ErrNotHeld.
func (g *Grant[T]) LiveLevel(now clock.Instant, l *Level[T]) (*Level[T], error) {
	g.Check(now)
	for level := l; level != nil; level = level.Parent {
		if !level.unlocked || isLoss(level.cause) {
			return level, level.cause
		}
	}
	if g.phase == Lost {
		return l, errs.ErrLost
	}
	return nil, errs.ErrNotHeld
}

// Newest returns the top level among those that are counted and that accept allows, or nil.
func (g *Grant[T]) Newest(accept func(T) bool) *Level[T] {
	l := g.stack.levels.last
	for l != nil && (l.position != counted || !accept(l.Value)) {
		l = l.previous
	}
	return l
}

// Depth returns the number of levels.
func (g *Grant[T]) Depth() int { return g.stack.depth }

// Levels yields the levels, outermost first.
func (g *Grant[T]) Levels(yield func(T) bool) {
	for l := g.stack.levels.first; l != nil && yield(l.Value); {
		l = l.next
	}
}

var (
	errNotSole        = errs.Invalid("the hold has other levels, which count on its being exclusive")
	errHalfDowngraded = errors.New("the hold has a level elsewhere that keeps readers out, but is shared here from now on")
)

// Downgrade makes the hold shared, as far as this process goes. It reports whether Redis must be told.
func (g *Grant[T]) Downgrade(now clock.Instant, l *Level[T]) (tell bool, _ error) {
	switch live, err := g.LiveLevel(now, l); {
	case err != nil:
		return false, err
	case live != l:
		return false, errs.ErrNotHeld
	case g.downgrades > 0: // an earlier call may not have reached Redis
	case g.receipt.Limit == protocol.Shared:
		return false, nil
	case g.receipt.Limit != protocol.Exclusive:
		return false, errs.Invalid("a permit cannot be downgraded")
	case g.stack.depth > 1:
		return false, errNotSole
	}
	g.downgrades = min(g.downgrades+1, 2)
	g.setLimit(protocol.Shared)
	return true, nil
}

// Downgraded takes in the reply to the request that Downgrade called for.
func (g *Grant[T]) Downgraded(now clock.Instant, r *protocol.Result) error {
	switch {
	case r.Err != nil:
		return r.Err
	case r.Status == protocol.StatusUpgrade:
		// Another copy of the request could still let readers in, and readers here may have entered together.
		if r.MayHaveRun || g.downgrades > 1 || g.stack.depth > 1 {
			return errHalfDowngraded
		}
		g.downgrades = 0
		g.setLimit(protocol.Exclusive)
		return errNotSole
	}
	g.Checked(now, r)
	return g.loss
}

// setLimit leaves the receipt's fence alone, because Fence may be reading it.
func (g *Grant[T]) setLimit(limit int) {
	g.receipt.Text, g.receipt.Limit, g.compact = g.receipt.With(g.receipt.Fence, limit).Text, limit, false
}

func isLoss(err error) bool { return errors.Is(err, errs.ErrLost) }

func (g *Grant[T]) endLevels(cause, detail error) {
	for l := g.stack.levels.last; l != nil; l = l.previous {
		g.endLevel(l, cause, detail)
	}
}

func (g *Grant[T]) endLevel(l *Level[T], cause, detail error) {
	if l.cause != nil {
		return
	}
	l.cause = cause
	g.Observer.LevelEnded(l.Value, cause, detail)
	for waiting := l.queue.first; waiting != nil; waiting = l.queue.first {
		g.stack.Unqueue(waiting)
		g.Observer.WaitEnded(waiting.Value)
	}
}

func (g *Grant[T]) removeLevel(l *Level[T]) {
	if admitted := g.stack.Remove(l); admitted != nil {
		g.Observer.WaitEnded(admitted.Value)
	}
}

// RemoteReleases returns how many levels are known to have been released elsewhere.
func (g *Grant[T]) RemoteReleases() int64 { return g.remoteReleases }

// Counted takes in the reply to the count that followed the re-entry l. known is what RemoteReleases
// was at that request. With false and no error, the count was out of date and must be sent again.
func (g *Grant[T]) Counted(now clock.Instant, l *Level[T], r *protocol.Result, known int64) (done bool, _ error) {
	g.reconcile(r, 0)
	switch g.Check(now); {
	case l.cause != nil:
		return false, l.cause
	case isLoss(l.Parent.cause):
		return false, errs.ErrLost
	case r.RemoteReleases > known:
		return false, nil
	}
	l.position, l.count = counted, int32(r.Count) //nolint:gosec // the parser bounds it
	return true, nil
}

// reconcile takes in what Redis says of the hold. Each level that the owner has released elsewhere
// ends the newest one here. The caller may have removed up to removed such levels already, and the
// result is how many of those Redis meant.
func (g *Grant[T]) reconcile(r *protocol.Result, removed int64) (meant int64) {
	if r.Status == protocol.StatusGone {
		g.Lose(ErrRemoved)
		return 0
	}
	if g.compact = g.compact && r.Compact; r.Time > 0 {
		g.epoch = max(g.epoch, r.Epoch) // until it is renewed, an entry from a snapshot may end early
	}
	missed := r.RemoteReleases - g.remoteReleases
	if missed <= 0 || g.phase >= Releasing {
		return 0
	}
	g.remoteReleases, meant = r.RemoteReleases, min(missed, removed)
	for ; missed > meant; missed-- {
		l := g.Newest(func(T) bool { return true })
		if l == nil {
			break
		}
		if g.stack.depth == 1 {
			g.Lose(errDropped)
			break
		}
		g.endLevel(l, errs.ErrLost, errDropped)
		g.removeLevel(l)
	}
	return meant
}

// reconcileUnasked is reconcile for a check or a renewal. While a top level is leaving, a release elsewhere
// may have meant that one, and only the reply to its own count can tell.
func (g *Grant[T]) reconcileUnasked(r protocol.Result) {
	if g.leaving > 0 {
		r.RemoteReleases = 0
	}
	g.reconcile(&r, 0)
}

// An Exit is what is left to do after Unlock.
type Exit struct {
	Err      error // the result, if it is known without Redis
	Tell     Tell
	EndedNow bool // the level had not ended before
	wasTop   bool
}

// Tell is what Redis must be told after Unlock.
type Tell uint8

// The requests that may follow Unlock.
const (
	TellNothing Tell = iota
	TellCount
	TellRelease
)

// Unlock ends a level and takes it off the stack.
func (g *Grant[T]) Unlock(now clock.Instant, l *Level[T]) Exit {
	if l.unlocked {
		return Exit{Err: errs.ErrNotHeld}
	}
	g.Check(now)
	l.unlocked = true
	exit := Exit{EndedNow: l.cause == nil, wasTop: g.stack.levels.last == l}
	if g.endLevel(l, errReleased, nil); !l.Entered() {
		exit.Err = errDropped
		return exit
	}
	if g.removeLevel(l); g.phase == Lost {
		exit.Err, l.cause = g.loss, errs.ErrLost
	}
	switch {
	case g.stack.depth == 0:
		exit.Tell = TellRelease // a lost lock too, since it may still be in Redis with others waiting
		if g.phase != Lost {
			g.setPhase(Releasing, nil)
		}
	case g.phase != Lost && !g.Local:
		if exit.Tell = TellCount; exit.wasTop {
			g.leaving++
		}
	}
	return exit
}

// Unlocked takes in the result of the request that exit called for, and returns Unlock's result.
// again reports that the release must be sent once more, as LateReply explains.
func (g *Grant[T]) Unlocked(exit Exit, r *protocol.Result) (again bool, _ error) {
	if exit.Tell == TellCount && exit.wasTop {
		g.leaving--
	}
	// After an attempt that may have run, the likely reason for "gone" is that attempt.
	removed := r.Err == nil && r.Status == protocol.StatusGone && !r.MayHaveRun
	switch {
	case g.phase == Releasing && exit.Tell == TellRelease && removed:
		g.setPhase(Lost, ErrRemoved)
		return g.releaseAgain, ErrRemoved
	case g.phase == Releasing && exit.Tell == TellRelease:
		g.setPhase(Released, nil)
		return g.releaseAgain, r.Err
	case exit.Err != nil:
		return false, exit.Err
	case r.Err != nil:
		return false, r.Err
	}
	var own int64
	if exit.wasTop {
		own = 1 // a release elsewhere takes the newest level, which was this one
	}
	if g.reconcile(r, own) > 0 {
		return false, errDropped
	}
	if removed && g.phase == Lost {
		return false, g.loss
	}
	return false, nil
}
