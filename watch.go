package reentrant

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/reentrant/reentrant/internal/protocol"
)

const (
	watchInterval = 400 * time.Millisecond
	watchPage     = 4 // enough for most locks' holders, so that a long line is not read for nothing
)

// Watch yields a lock's state at once, and again within a second of each change of its holders or its
// mode, until ctx ends. It may skip a state that lasts for less.
// A change of only the line or a count yields nothing.
//
// It rides out outages, with one warning in the log for each. It yields an error only if that cannot pass,
// such as [ErrInvalid] or [ErrClosed], and then ends. Like [Client.Inspect], it never proves that work is safe.
func (c *Client) Watch(ctx context.Context, name string) iter.Seq2[State, error] {
	return func(yield func(State, error) bool) {
		var last *State
		for failing := false; ctx.Err() == nil; {
			state, changed, err := c.nextState(ctx, name, last)
			var failure protocol.Failure
			switch {
			case ctx.Err() != nil:
				return
			case err != nil && (!errors.As(err, &failure) || failure.Trouble == protocol.Lasting):
				yield(State{}, lockError("watch", name, err))
				return
			case err != nil && !failing:
				c.warn("reentrant: cannot watch a lock for now", "name", name, "error", err)
			case changed:
				if last = withoutLine(state); !yield(state, nil) {
					return
				}
			}
			failing = err != nil
			select {
			case <-ctx.Done():
			case <-c.group.Stopping(): // the next look says so
			case <-time.After(watchInterval):
			}
		}
	}
}

// nextState reads only the holders, unless they differ from last's.
func (c *Client) nextState(ctx context.Context, name string, last *State) (_ State, changed bool, _ error) {
	if last != nil {
		if err := c.checkUsable(name); err != nil {
			return State{}, false, err
		}
		entries, foreign, err := c.readEntries(ctx, c.config.prefix.LockKey(name), watchPage, true)
		if err != nil || !differs(stateOf(entries, foreign), *last) {
			return State{}, false, err
		}
	}
	entries, foreign, err := c.inspect(ctx, name)
	state := stateOf(entries, foreign)
	return state, err == nil && (last == nil || differs(state, *last)), err
}

// withoutLine returns a copy that the caller of Watch cannot change.
func withoutLine(s State) *State {
	s.Holders, s.Waiters = slices.Clone(s.Holders), nil
	return &s
}

// differs reports whether now shows other holders than last, or another mode.
func differs(now, last State) bool {
	if now.Fence == protocol.StandInFence {
		return false // the lock was evicted, and its holders have yet to put it back
	}
	same := func(a, b Holder) bool { return a.Fence == b.Fence && a.Owner == b.Owner }
	return now.Mode != last.Mode || !slices.EqualFunc(now.Holders, last.Holders, same)
}
