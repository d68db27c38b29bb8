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
	r := h.beginRelease(false)
	if r.call != nil {
		h.grant.client.transport.Start(r.call)
	}
	return r.finish()
}

// releaseAll releases the holds of one acquisition in one round trip, and joins their errors to err.
func releaseAll(holds []*Hold, undoing bool, err error) error {
	var one [1]release
	var oneCall [1]*transport.Call
	releases, calls := one[:0], oneCall[:0]
	for _, h := range slices.Backward(holds) {
		r := h.beginRelease(undoing)
		if releases = append(releases, r); r.call != nil {
			calls = append(calls, r.call)
		}
	}
	if len(calls) > 0 {
		holds[0].grant.client.transport.Start(calls...)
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
	hold   *Hold
	call   *transport.Call // nil if Redis need not be told
	limit  clock.Instant   // for the call's answer
	report bool            // hooks have yet to hear that the level ended
}

func (h *Hold) beginRelease(undoing bool) release {
	g, now := h.grant, clock.Now()
	g.mu.Lock()
	r := release{Exit: g.state.Unlock(now, &h.level), hold: h, limit: now.Add(transport.CallTimeout)}
	r.report = r.EndedNow && h.announced != 0
	switch {
	case r.Tell == hold.TellCount:
		r.call = g.newCallLocked(protocol.VerbCount, now)
	case r.Tell == hold.TellRelease && undoing && h.level.Parent == nil:
		r.call = g.cancelCall()
	case r.Tell == hold.TellRelease:
		r.call = g.newCallLocked(protocol.VerbRelease, now)
	}
	g.mu.Unlock()

	if r.Tell == hold.TellRelease {
		g.client.table.remove(g)
	}
	if undoing || r.Err != nil {
		r.limit = now.Add(undoWait)
	}
	return r
}

// finish waits for the release's call, which has been started.
func (r *release) finish() error {
	h, g, err := r.hold, r.hold.grant, r.Err
	if r.call != nil {
		result := r.call.Await(context.Background(), r.limit, nil)
		var again bool
		g.mu.Lock()
		if again, err = g.state.Unlocked(r.Exit, &result); again {
			defer g.LateReply()
		}
		g.mu.Unlock()
	}
	if h.level.Parent == nil && !errors.Is(r.Err, ErrNotHeld) {
		g.client.table.passTurn(g)
	}
	if r.report {
		g.client.reportEnd(h, clock.Now(), err)
	}
	return lockError("unlock", g.name, err)
}

// unlockByOwner releases the newest level of an owner that has no Hold in hand.
func (c *Client) unlockByOwner(ctx context.Context, name, owner string) error {
	for h := c.newestOf(name, owner, false); h != nil; h = c.newestOf(name, owner, false) {
		// ErrNotHeld means that another caller released that level first.
		if err := h.Unlock(); !errors.Is(err, ErrNotHeld) {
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
		if h := c.newestOf(name, owner, true); h != nil && (gone || newest.Receipt == h.grant.state.Receipt()) {
			return h.Unlock()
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
func (c *Client) newestOf(name, owner string, lost bool) *Hold {
	for g := range c.table.holdsOn(name) {
		if g.named && g.state.Owner == owner && (g.state.Phase() == hold.Lost) == lost {
			if level := g.state.Newest(func(h *Hold) bool { return h.by != byDo }); level != nil {
				return level.Value
			}
		}
	}
	return nil
}
