package reentrant

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/hold"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/transport"
)

// undoWait is how long a caller that already has its result waits for the clean-up, which then goes
// on without it.
const undoWait = 25 * time.Millisecond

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
	return h.level.unlock()
}

func (l *level) unlock() error {
	r := l.beginRelease(false)
	if r.call != nil {
		l.grant.client.transport.Start(r.call)
	}
	return r.finish()
}

// releaseAll releases the holds of one acquisition in one round trip, and joins their errors to err.
func releaseAll(holds []*Hold, undoing bool, err error) error {
	var one [1]release
	var oneCall [1]*transport.Call
	releases, calls := one[:0], oneCall[:0]
	for _, h := range slices.Backward(holds) {
		r := h.level.beginRelease(undoing)
		if releases = append(releases, r); r.call != nil {
			calls = append(calls, r.call)
		}
	}
	if len(calls) > 0 {
		holds[0].level.grant.client.transport.Start(calls...)
	}
	for i := range releases {
		// ErrNotHeld means that fn released the level itself.
		if releaseErr := releases[i].finish(); releaseErr != nil && !errors.Is(releaseErr, ErrNotHeld) {
			err = errors.Join(err, releaseErr)
		}
	}
	return err
}

// undo takes back levels that the caller never got.
func undo(holds []*Hold) { _ = releaseAll(holds, true, nil) }

// A release is an Unlock that has done its part in this process.
type release struct {
	hold.Exit
	level  *level
	call   *transport.Call // nil if Redis need not be told
	limit  clock.Instant   // for the call's answer
	report bool            // hooks have yet to hear that the level ended
}

func (l *level) beginRelease(undoing bool) release {
	g, now := l.grant, clock.Now()
	r := release{level: l, limit: now.Add(transport.CallTimeout)}
	g.mu.Lock()
	announced := l.announced != 0
	if g.state.Followed && g.state.Depth() == 1 {
		g.mu.Unlock() // the table's mutex comes first
		if exit, passed := g.client.table.pass(l, now); passed {
			r.Exit, r.report = exit, exit.EndedNow && announced
			return r
		}
		g.mu.Lock()
	}
	r.Exit = g.state.Unlock(now, &l.state)
	r.report = r.EndedNow && announced
	switch {
	case r.Tell == hold.TellCount:
		r.call = g.newCallLocked(protocol.VerbCount, now)
	case r.Tell == hold.TellRelease && undoing && l.state.Parent == nil:
		r.call = g.cancelCall()
	case r.Tell == hold.TellRelease:
		r.call = g.newCallLocked(protocol.VerbRelease, now)
	}
	g.mu.Unlock()

	if r.Tell == hold.TellRelease {
		// A release that came first would give the lock to a later waiter.
		if rejoined := g.client.table.remove(g); rejoined != nil && r.Err == nil && !undoing {
			select {
			case <-rejoined:
			case <-time.After(shortestAnswerWait):
			}
		}
	}
	if undoing || r.Err != nil {
		r.limit = now.Add(undoWait)
	}
	return r
}

// finish waits for the release's call, which has been started.
func (r *release) finish() error {
	l, g, err := r.level, r.level.grant, r.Err
	if r.call != nil {
		result := r.call.Await(context.Background(), r.limit, nil)
		var again bool
		g.mu.Lock()
		if again, err = g.state.Unlocked(r.Exit, &result); again {
			defer g.LateReply()
		}
		g.mu.Unlock()
	}
	if l.state.Parent == nil && !errors.Is(r.Err, ErrNotHeld) {
		g.client.table.passTurn(g)
	}
	if r.report {
		g.client.reportEnd(l, clock.Now(), err)
	}
	return lockError("unlock", g.name, err)
}

// unlockByOwner releases the newest level of an owner that has no Hold in hand.
func (c *Client) unlockByOwner(ctx context.Context, name, owner string) error {
	for l := c.newestOf(name, owner, false); l != nil; l = c.newestOf(name, owner, false) {
		// ErrNotHeld means that another caller released that level first.
		if err := l.unlock(); !errors.Is(err, ErrNotHeld) {
			return err
		}
	}

	// Naming the level before dropping it is what makes the drop safe to run twice.
	ctx, began, t := context.WithoutCancel(ctx), clock.Now(), c.transport
	for key := c.config.prefix.LockKey(name); ; {
		newest := t.Do(ctx, t.NewCall(protocol.Newest(key, owner), began))
		if newest.Err != nil {
			return lockError("unlock", name, newest.Err)
		}
		gone := newest.Status == protocol.StatusGone
		if l := c.newestOf(name, owner, true); l != nil && (gone || newest.Receipt.ID() == l.grant.id) {
			return l.unlock()
		}
		if gone {
			return lockError("unlock", name, ErrNotHeld)
		}
		dropped := t.Do(ctx, t.NewCall(protocol.Drop(key, newest.Reply), began))
		if dropped.Err != nil || dropped.Status == protocol.StatusOK || dropped.MayHaveRun {
			return lockError("unlock", name, dropped.Err)
		}
	}
}

// newestOf returns a named owner's newest level among this client's holds that are lost, or that are
// not. It passes over a level that Do will release.
func (c *Client) newestOf(name, owner string, lost bool) *level {
	for g := range c.table.holdsOn(name) {
		if g.state.Named && g.state.Owner == owner && (g.state.Phase() == hold.Lost) == lost {
			if newest := g.state.Newest(func(l *level) bool { return l.by != byDo }); newest != nil {
				return newest.Value
			}
		}
	}
	return nil
}
