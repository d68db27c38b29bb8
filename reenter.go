package reentrant

import (
	"cmp"
	"errors"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/hold"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/transport"
)

// reenterAll re-enters the names that the caller's ctx holds, and returns the others.
func (a *acquisition) reenterAll(names []string, holds []*Hold) (_ []*Hold, rest []string, failed string, _ error) {
	if scopeOf(a.ctx) == nil {
		return holds, names, "", nil
	}
	for i, name := range names {
		h, err := a.reenter(name)
		switch {
		case err != nil:
			return holds, nil, name, err
		case h != nil:
			holds, a.ctx = append(holds, h), &h.context
		case len(holds) == 0:
			rest = names[: i+1 : i+1]
		default:
			rest = append(rest, name)
		}
	}

	// The counts of all go in one round trip.
	var one [1]pendingCount
	var oneCall [1]*transport.Call
	counts, calls := one[:0], oneCall[:0]
	for _, h := range holds {
		if !h.level.grant.state.Local {
			counts = append(counts, newCount(h.level))
			calls = append(calls, counts[len(counts)-1].call)
		}
	}
	a.client.transport.Start(calls...)
	for _, count := range counts {
		if err := a.awaitCount(count); err != nil {
			return holds, nil, count.level.grant.name, err
		}
	}
	return holds, rest, "", nil
}

// reenter pushes a level on the hold that the caller's ctx carries. It returns nil, nil if there is none.
func (a *acquisition) reenter(name string) (*Hold, error) {
	for again := false; ; again = true {
		parent, err := scopeOf(a.ctx).liveLevel(a.client, name)
		switch {
		case parent == nil && again && a.named != nil:
			return nil, ErrNotHeld // as its owner, every queued worker would get in at once
		case parent == nil:
			return nil, nil //nolint:nilnil // a stranger is no failure
		case err != nil:
			return nil, err
		}
		if err := errs.OfContext(a.ctx); err != nil {
			return nil, err
		}
		h := a.newHold(new(level), parent.grant, parent)
		if err = a.enter(h.level); err == nil {
			return h, nil
		}
		if h.level.cancel(err); !errors.Is(err, hold.ErrParentEnded) {
			return nil, err
		}
	}
}

// enter puts l on its grant's stack, once it is l's turn.
func (a *acquisition) enter(l *level) error {
	g := l.grant
	g.mu.Lock()
	if err := g.state.Enter(&l.state, a.Limit, a.maxWait > 0); err != nil || l.state.Entered() {
		g.mu.Unlock()
		return err
	}
	turn := make(chan struct{})
	l.rare().turn = turn
	g.mu.Unlock()

	err := a.awaitTurn(g.name, turn)

	g.mu.Lock()
	defer g.mu.Unlock()
	if l.contended = true; l.state.Entered() {
		return nil // even if the wait ended at the same moment for another reason
	}
	g.state.Unqueue(&l.state)
	return cmp.Or(err, hold.ErrParentEnded)
}

// A pendingCount is a re-entry that Redis has yet to count.
type pendingCount struct {
	level          *level
	call           *transport.Call
	remoteReleases int64
}

func newCount(l *level) pendingCount {
	g := l.grant
	g.mu.Lock()
	defer g.mu.Unlock()
	return pendingCount{l, g.newCallLocked(protocol.VerbCount, clock.Now()), g.state.RemoteReleases()}
}

func (a *acquisition) awaitCount(count pendingCount) error {
	c, l := a.client, count.level
	for {
		result := count.call.Await(a.ctx, a.answerLimit(clock.Now()), c.group.Stopping())
		if result.Err != nil {
			// Passing trouble is waited out, as it is for a new lock.
			if result.Trouble != protocol.Passing || a.maxWait == 0 || a.sleep(countPause, a.giveUpAt) != nil {
				return errs.WithLastFailure(cmp.Or(errs.OfContext(a.ctx), result.Err), result.Err)
			}
		} else {
			l.grant.mu.Lock()
			done, err := l.grant.state.Counted(clock.Now(), &l.state, &result, count.remoteReleases)
			l.grant.mu.Unlock()
			if done || err != nil {
				return err
			}
		}
		count = newCount(l)
		c.transport.Start(count.call)
	}
}

const countPause = protocol.PollInterval / 5
