package reentrant

import (
	"context"
	"slices"
	"time"
)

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
		r.began, r.op = time.Now(), g.countOpLocked()
	}
	if r.last {
		r.began = time.Now()
		r.op = g.freeOp(last, r.began) // a lost lock may still be in Redis, with others waiting
		if last == verbRelease && !g.thin {
			r.op.parameters, r.op.general = "full", true
		}
	}
	return r
}

// freeOp returns a release or a cancel. It is tried for as long as the lock might outlast it, up to
// a minute, even when its caller has stopped waiting.
func (g *grant) freeOp(v verb, now time.Time) *op {
	subject := g.id
	if v == verbRelease {
		subject = g.receipt.text
	}
	o := g.client.store.newOp(v, g.key, subject, "", now)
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
