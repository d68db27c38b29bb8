package hold

import (
	"cmp"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/protocol"
)

// Callers of one client that begin to wait together share a place in line. Redis grants it with a fence
// for each, and seals it, so that nobody can re-enter it by an owner. The callers then pass the lease
// from one to the next with no round trip. Redis learns who holds a little later.

const (
	// ShareWindow is how long after a place's first caller others may join it.
	ShareWindow = 10 * time.Millisecond

	// namingTime is how long Redis may name an earlier holder.
	namingTime = 10 * time.Millisecond
)

// MayShare reports whether acquisitions with these terms may share a place.
func MayShare(t *protocol.Terms) bool { return *t == protocol.Terms{Lease: t.Lease} }

// Inherit returns the place for another caller to go on with, after its own has given up.
func (p *Place) Inherit(terms *protocol.Terms) Place {
	return Place{Terms: terms, Seq: p.Seq, Front: p.Front, answered: p.answered, inherited: true}
}

// Rejoin returns a new place for callers that have been in line, and so ride out an outage.
func Rejoin(terms *protocol.Terms, front bool) Place {
	return Place{Terms: terms, Front: front, answered: true}
}

// Unnamed reports whether Redis may not yet have this holder's owner in a form that others can present.
func (g *Grant[T]) Unnamed() bool { return g.unnamed && g.leased() }

// Opened takes in that Redis has answered a request in the form protocol.Opening with "held".
func (g *Grant[T]) Opened() { g.unnamed, g.lease.nameBy = false, 0 }

// PassTo unlocks l and makes next a live hold on the same lease, with the next fence. It does nothing,
// and returns false, unless l is the last level of a live hold that is sealed.
func (g *Grant[T]) PassTo(now clock.Instant, l *Level[T], next *Grant[T], outermost *Level[T]) (Exit, bool) {
	if g.Check(now); g.phase != Live || !g.unnamed || !g.Followed || g.stack.depth != 1 || g.stack.levels.last != l {
		return Exit{}, false
	}
	exit := g.Unlock(now, l)
	exit.Tell = TellNothing
	g.setPhase(Released, nil)

	next.receipt = g.receipt.With(g.receipt.Fence+1, protocol.Exclusive)
	next.lease, next.epoch, next.unnamed = g.lease, g.epoch, true
	next.lease.nameBy = cmp.Or(g.lease.nameBy, now.Add(namingTime))
	next.goLive(outermost, 1)
	return exit, true
}
