// Package hold makes every decision about one lock in this process: its place in line, its lease and
// its levels. It has no clock, network, goroutine or mutex. The caller passes the time in, sends the
// requests, and makes one call at a time.
package hold

import (
	"context"
	"fmt"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
)

// The reasons for a loss.
var (
	ErrRemoved = fmt.Errorf("%w: it is no longer in Redis", errs.ErrLost)
	ErrForced  = fmt.Errorf("%w: ForceUnlock removed it", errs.ErrLost)
	errDropped = fmt.Errorf("%w: its owner released it elsewhere", errs.ErrLost)
	errMaxHold = fmt.Errorf("%w: MaxHold was reached", errs.ErrLost)
	errExpired = fmt.Errorf("%w: the lease ran out", errs.ErrLost)
)

// errReleased is the cause of a level's ctx after Unlock.
var errReleased = fmt.Errorf("lock was released: %w", context.Canceled)

// A Phase is a stage in a grant's life:
//
//	Acquiring → Live → Releasing → Released
//	    ↓        ↓  ↘     ↑
//	Abandoned  Lost ← Closed
//
// Releasing also leads to Lost, if the release finds nothing in Redis.
//
// A Closed or Lost grant keeps its levels until they are unlocked, because the work under them may
// still be running. Only then is the lock in Redis given up.
type Phase uint8

// The phases.
const (
	Acquiring Phase = iota
	Abandoned       // the acquisition failed
	Live
	Closed // the client was closed, so the lease is running out
	Lost
	Releasing // the last level has gone, and its caller waits for Redis
	Released
)

// An Observer hears what a grant decides, in the midst of the call that decides it.
type Observer[T any] interface {
	// LevelEnded is called once for each level. cause is for its ctx. detail says more, and is nil if
	// the level's own Unlock ended it.
	LevelEnded(level T, cause, detail error)
	// WaitEnded is called when a queued level has entered, or its parent has ended.
	WaitEnded(level T)
	// Lost is called at most once.
	Lost(why error)
}

// A Grant is this process's side of one entry in Redis: a lease, and the levels that share it. T is
// the caller's handle for a level. The caller sets the exported fields.
type Grant[T any] struct {
	Observer Observer[T]
	Key      string
	Owner    string
	Terms    *protocol.Terms
	Local    bool // Redis counts only the outermost level
	Named    bool // its owner came from WithOwner
	Followed bool // others wait in its place, so it stays sealed

	phase   Phase
	loss    error
	receipt protocol.Receipt
	lease   lease
	stack   Stack[T]

	seq            int64 // of the acquisition's last request
	epoch          int64 // of the last result that found the hold in Redis
	remoteReleases int64 // levels known to have been released by the owner in another process
	leaving        int32 // top levels that have been unlocked, and whose count has yet to be answered
	downgrades     uint8 // requests that may have made it shared in Redis, or may yet: 0, 1, or 2 for more
	compact        bool  // Redis may still have the lock compact; only speed depends on it
	unnamed        bool  // its entry may be sealed, or name an earlier caller of its place
	minHold        bool  // Redis may honour MinHold
	releaseAgain   bool  // a late copy of the acquisition may have come after the release
}

// Phase returns the grant's stage of life.
func (g *Grant[T]) Phase() Phase { return g.phase }

// Fence is the grant's fence. It may be called at any time after Begin, since it never changes.
func (g *Grant[T]) Fence() int64 { return g.receipt.Fence }

// setPhase is the only writer of the phase. why is the reason for a loss.
func (g *Grant[T]) setPhase(phase Phase, why error) {
	g.phase = phase
	switch phase {
	case Lost:
		g.loss = why
		g.endLevels(errs.ErrLost, why)
		g.Observer.Lost(why)
	case Closed:
		g.endLevels(errs.ErrClosed, errs.ErrClosed)
	default:
	}
}

// leased reports whether the grant has the lock for as long as its deadline allows.
func (g *Grant[T]) leased() bool { return g.phase == Live || g.phase == Closed }

// Begin makes a live hold of the grant that a place has got.
func (g *Grant[T]) Begin(now clock.Instant, p *Place, outermost *Level[T]) {
	r := &p.Last
	g.receipt, g.compact, g.epoch, g.seq = r.Receipt, r.Compact, r.Epoch, p.Seq
	g.lease.begin(now, r, g.grace())
	if g.unnamed = r.Reserved || p.inherited; p.inherited {
		g.compact, g.lease.nameBy = false, now.Add(namingTime)
	}
	g.goLive(outermost, r.Count)
}

func (g *Grant[T]) goLive(outermost *Level[T], count int) {
	g.stack.push(outermost)
	outermost.position, outermost.count = counted, int32(count) //nolint:gosec // the parser bounds it
	g.setPhase(Live, nil)
}

func (g *Grant[T]) grace() time.Duration { return graceWithin(g.Terms.Grace, g.receipt.Lease) }

// Abandon ends an acquisition that will not become a hold.
func (g *Grant[T]) Abandon() { g.setPhase(Abandoned, nil) }

// Lose ends the hold for the reason why, unless it has ended already.
func (g *Grant[T]) Lose(why error) {
	if g.leased() {
		g.setPhase(Lost, why)
	}
}

// Deadline returns when the hold is lost unless it is renewed.
func (g *Grant[T]) Deadline() clock.Instant { return g.lease.deadline }

// Check notices a lease that has run out. Every event begins with it, so that none depends on a timer
// being on time.
func (g *Grant[T]) Check(now clock.Instant) {
	if g.leased() && now >= g.lease.deadline {
		g.Lose(g.lease.whyExpired())
	}
}

// Close ends the levels and renewal. It reports whether the grant needs one last renewal, because it
// was handed over and does not yet have the full lease that it is to last out.
func (g *Grant[T]) Close(now clock.Instant) (renew bool) {
	if g.Check(now); g.phase != Live {
		return false
	}
	g.setPhase(Closed, nil)
	return g.lease.kind == provisional
}

// lostMemory is how long a lost grant is kept, so that a release by its owner can be told of the loss.
const lostMemory = time.Minute

// A Duty is what a grant needs when its time comes.
type Duty uint8

// The duties.
const (
	Rest Duty = iota
	Renew
	Forget
)

// Wake returns when Tick is next due.
func (g *Grant[T]) Wake() clock.Instant {
	if g.phase == Live && g.lease.nameBy != 0 {
		return min(g.lease.wake, g.lease.nameBy)
	}
	return g.lease.wake
}

// Tick returns what is due. Unless that is Forget, Wake is then later than now.
func (g *Grant[T]) Tick(now clock.Instant) Duty {
	switch g.Check(now); {
	case g.phase == Live:
		return g.lease.tick(now, g.receipt.Lease-g.grace())
	case g.phase == Lost && g.lease.kind != remembered:
		g.lease.kind, g.lease.wake = remembered, now.Add(lostMemory)
		return Rest
	}
	return Forget
}

// Request returns a request about the hold as it is now. See [protocol.Hold.Request] for the verbs.
func (g *Grant[T]) Request(verb protocol.Verb) protocol.Request {
	h := protocol.Hold{
		Key: g.Key, Owner: g.Owner, Receipt: g.receipt, Terms: g.Terms, Epoch: g.epoch,
		Seq:   g.seq + g.stack.changes + g.remoteReleases, // each part only rises
		Count: g.stack.depth, RemoteReleases: g.remoteReleases, MinHold: g.minHold, Compact: g.compact,
	}
	if g.Local {
		h.Count = 1
	}
	switch {
	case g.unnamed && g.Followed:
		h.Form = protocol.Sealed
	case g.unnamed:
		h.Form = protocol.Opening
	case g.Named || g.Terms.Maker != "":
		h.Form = protocol.Format1
	}
	return h.Request(verb)
}

// Checked takes in the result of a check.
func (g *Grant[T]) Checked(now clock.Instant, r *protocol.Result) {
	if g.Check(now); r.Err != nil {
		return
	}
	if g.reconcileUnasked(*r); g.phase == Live && r.Epoch > g.epoch {
		g.lease.renewNow(now)
	}
}

// Renewed takes in the result of a renewal. It returns false if the hold has ended.
func (g *Grant[T]) Renewed(now clock.Instant, r *protocol.Result) bool {
	switch g.Check(now); {
	case !g.leased():
	case r.Err != nil:
		g.lease.failure = r.Err
	default:
		if g.reconcileUnasked(*r); g.leased() {
			g.lease.renewed(r, g.receipt.Lease, g.grace())
		}
	}
	return g.leased()
}

// CommitMinHold lets Redis honour a MinHold even if the holder dies. That waits until the caller has
// the hold, so that an acquisition that fails never keeps others out for more than a lease.
func (g *Grant[T]) CommitMinHold(now clock.Instant) {
	if g.minHold = true; g.phase == Live && g.Terms.MinHold > g.lease.deadline.Sub(now) {
		g.lease.renewNow(now)
	}
}

// LateReply is for the reply to an attempt at acquiring or restoring that nobody waited for. If the
// hold is over, that attempt may have taken the lock again. It returns the requests that undo that.
func (g *Grant[T]) LateReply(id string) []protocol.Request {
	if g.phase == Acquiring || g.stack.depth > 0 {
		return nil
	}
	// A re-entry by owner comes back with the same fence. Only a release can remove that and still
	// honour MinHold. It must not overtake the caller's own release, which would then find nothing.
	undo := []protocol.Request{protocol.Cancel(g.Key, id, g.receipt.Fence)}
	if g.releaseAgain = g.phase == Releasing; g.phase != Abandoned && !g.releaseAgain {
		undo = append(undo, g.Request(protocol.VerbRelease))
	} else if g.releaseAgain && g.unnamed {
		return nil // its entry may have an earlier holder's fence, which the cancel would not spare
	}
	return undo
}
