package reentrant

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// undoWait is how long a caller that already has its verdict waits for the clean-up, which then
// goes on without it.
const undoWait = 25 * time.Millisecond

var errUndone = errors.New("the acquisition was undone")

// Unlock releases this level and cancels its contexts. The lock is free once its last level has
// gone, in any order.
//
// It returns [ErrLost] if the hold was lost, and [ErrNotHeld] the second time. It works after the
// caller's ctx has ended and after [Client.Close], and returns within 4 s. After any error the level
// is still given up: at worst the lock stays in Redis until its lease ends.
func (h *Hold) Unlock() error {
	if h == nil {
		return lockError("unlock", "", ErrNotHeld)
	}
	r := h.beginRelease(verbRelease)
	if r.op != nil {
		h.grant.client.store.start(r.op)
	}
	return r.finish()
}

// A release is an Unlock that has done its part in this process, and may have an op to send.
type release struct {
	hold    *Hold
	op      *op
	began   time.Time // set if there is an op
	verdict error     // known without Redis
	wasTop  bool
	last    bool
	tell    bool // hooks have not yet been told that the level ended
}

// beginRelease takes the level off its grant. last says how the grant goes if that leaves none.
func (h *Hold) beginRelease(last verb) release {
	g := h.grant
	r := h.takeOff(last)
	if r.op != nil {
		r.began = time.Now()
	}
	if r.last {
		g.client.watchdog.remove(g)
		g.client.named.remove(g)
	}
	return r
}

func (h *Hold) takeOff(last verb) release {
	g := h.grant
	g.mu.Lock()
	defer g.mu.Unlock()
	if h.unlocked {
		return release{hold: h, verdict: ErrNotHeld}
	}
	g.checkLocked()
	h.unlocked = true
	r := release{hold: h, wasTop: g.top == h, tell: h.endLocked(errReleased)}
	if !h.stacked {
		r.verdict = errDropped
		return r
	}
	g.removeLocked(h)
	r.last = g.depth == 0
	switch {
	case g.state == lost:
		r.verdict, h.cause = g.loss, ErrLost
	case r.last:
		g.state = released
	case !g.local():
		r.op = g.countOpLocked()
	}
	if r.last {
		r.op = g.freeOp(last) // a lost lock may still be in Redis, with others waiting
	}
	return r
}

// freeOp returns a release or a cancel. It is tried for as long as the lock might outlast it, up to
// a minute, even when its caller has stopped waiting.
func (g *grant) freeOp(v verb) *op {
	subject := g.id
	if v == verbRelease {
		subject = g.receipt.text
	}
	o := g.client.store.newOp(v, g.key, subject, "")
	o.retryUntil = o.retryUntil.Add(min(max(g.receipt.lease, g.client.config.lease), time.Minute))
	return o
}

// finish waits for the release's op, which has been started.
func (r release) finish() error {
	h := r.hold
	err := r.verdict
	switch {
	case r.op == nil:
	case err != nil:
		h.grant.client.store.await(context.Background(), r.op, r.began.Add(undoWait), nil)
	default:
		err = r.await(r.began.Add(callTimeout))
	}
	if r.tell {
		h.grant.client.reportEnd(h, time.Now(), err)
	}
	return lockError("unlock", h.grant.name, err)
}

func (r release) await(limit time.Time) error {
	g := r.hold.grant
	result := g.client.store.await(context.Background(), r.op, limit, nil)
	if result.err != nil {
		return result.err
	}
	if !r.last {
		return r.recounted(result)
	}
	// After an attempt of unknown outcome, the likely reason for "gone" is that attempt.
	if result.status == statusGone && !result.unsure {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.state, g.loss = lost, errRemoved
		g.client.reportLoss(g, errRemoved)
		return errRemoved
	}
	return nil
}

// recounted takes in Redis's answer to the release of an inner level.
func (r release) recounted(result outcome) error {
	g := r.hold.grant
	g.mu.Lock()
	defer g.mu.Unlock()
	var spare int64
	if r.wasTop {
		spare = 1 // a release by the owner elsewhere takes the newest level, which was this one
	}
	if g.keptLocked(result.reply, spare) > 0 {
		return errDropped
	}
	if result.status == statusGone && g.state == lost && !result.unsure {
		return g.loss
	}
	return nil
}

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

// beginReleases begins to release holds of one client, innermost first, and starts their ops together.
func beginReleases(holds []*Hold, last func(*Hold) verb) []release {
	releases := make([]release, 0, len(holds))
	ops := make([]*op, 0, len(holds))
	for _, h := range slices.Backward(holds) {
		r := h.beginRelease(last(h))
		if releases = append(releases, r); r.op != nil {
			ops = append(ops, r.op)
		}
	}
	if len(ops) > 0 {
		holds[0].grant.client.store.start(ops...)
	}
	return releases
}

// withdrawOp ends an acquisition whose last request came to result, and returns the op that undoes
// it, or nil if it made nothing.
func (g *grant) withdrawOp(result outcome) *op {
	g.abandon()
	if !result.unsure && result.status != statusGranted {
		return nil
	}
	return g.freeOp(verbCancel)
}

// cancel ends an acquisition and removes its place or its grant. It waits for that up to wait.
func (g *grant) cancel(wait time.Duration) error {
	g.abandon()
	s, o := g.client.store, g.freeOp(verbCancel)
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

// unlockByOwner releases the newest level of an owner that has no Hold in hand.
func (c *Client) unlockByOwner(ctx context.Context, name string, owner Owner) error {
	for h := c.named.newest(name, owner); h != nil; h = c.named.newest(name, owner) {
		if r := h.beginRelease(verbRelease); r.op != nil {
			c.store.start(r.op)
			return r.finish()
		} else if isLoss(r.verdict) {
			return r.finish()
		}
		// Another caller released that level first.
	}

	// Naming the level before dropping it is what makes the drop safe to run twice.
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), callTimeout, errNoAnswer)
	defer cancel()
	for key := c.key(name); ; {
		newest := c.store.do(ctx, verbNewest, key, ownerField(owner), "")
		if newest.err != nil {
			return lockError("unlock", name, newest.err)
		}
		if newest.status == statusGone {
			return lockError("unlock", name, ErrNotHeld)
		}
		dropped := c.store.do(ctx, verbDrop, key, newest.receipt.text, numbers(' ', newest.drops))
		if dropped.err != nil || dropped.status == statusOK || dropped.unsure {
			return lockError("unlock", name, dropped.err)
		}
	}
}

// namedGrants finds a client's own grants by an owner from WithOwner, so that a release without a
// Hold stops their renewal even when Redis cannot be reached.
type namedGrants struct {
	mu     sync.Mutex // guards grants; taken before a grant's
	grants map[ownedName][]*grant
}

type ownedName struct {
	name  string
	owner Owner
}

func (n *namedGrants) add(g *grant) {
	if !g.named {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.grants == nil {
		n.grants = map[ownedName][]*grant{}
	}
	key := ownedName{g.name, g.owner}
	n.grants[key] = append(n.grants[key], g)
}

func (n *namedGrants) remove(g *grant) {
	if !g.named {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	key := ownedName{g.name, g.owner}
	if left := slices.DeleteFunc(n.grants[key], func(other *grant) bool { return other == g }); len(left) > 0 {
		n.grants[key] = left
	} else {
		delete(n.grants, key)
	}
}

// newest returns the top level of the owner's newest grant that is not lost, or nil.
func (n *namedGrants) newest(name string, owner Owner) *Hold {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, g := range slices.Backward(n.grants[ownedName{name, owner}]) {
		g.mu.Lock()
		top, state := g.top, g.state
		for top != nil && !top.counted {
			top = top.below // a re-entry that is still on its way
		}
		g.mu.Unlock()
		if top != nil && state != lost {
			return top
		}
	}
	return nil
}
