package reentrant

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/hold"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/transport"
)

// One script call lists or removes this many entries, in about a millisecond.
const (
	inspectPage = 200
	forcePage   = 64
)

// State is a lock as Redis had it at one moment. The zero State is a free lock.
//
// More than 200 holders and waiters are read in pages, so as not to stall Redis. Such a State can
// list some that never were there together, though never two exclusive holders.
type State struct {
	Mode    Mode
	Limit   int           // the most holders, in ModeLimited: the lowest that one of them asked for
	Holders []Holder      // oldest first
	Fence   int64         // the newest holder's
	TTL     time.Duration // until the lock is free if nobody renews it
	Waiters []Waiter      // the line, first to last
}

// A Mode is how a lock is held or asked for.
type Mode string

// The modes. A lock that is only kept closed by [MinHold] has its last mode and no holders.
const (
	ModeFree      Mode = ""
	ModeExclusive Mode = "exclusive"
	ModeShared    Mode = "shared"
	ModeLimited   Mode = "limited"
	ModeForeign   Mode = "foreign" // held through another library; only TTL is known
)

// A Holder is one owner inside a lock.
type Holder struct {
	Owner Owner
	Count int
	Fence int64
	TTL   time.Duration
	Label string
	Since time.Time // when it got the lock, on the server's clock
}

// A Waiter is one acquisition in a lock's line.
type Waiter struct {
	Owner Owner
	Mode  Mode
	Limit int
	Label string
	Since time.Time // when it began to wait, on the server's clock; zero for a process of version 0.1
}

// Inspect returns a lock's holders and its line. It takes time in proportion to their number, and
// the answer may be out of date on arrival: never use it to decide that work is safe.
func (c *Client) Inspect(ctx context.Context, name string) (State, error) {
	entries, foreign, err := c.inspect(ctx, name)
	return stateOf(entries, foreign), lockError("inspect", name, err)
}

// ForceUnlock removes a lock's holders, whoever they are, and lets the line move on. A free lock is
// no error; another library's lock is left alone, with [ErrBusy].
//
// Holders that can reach Redis have their ctx cancelled before the next one gets in, which takes about
// 200 ms unless all are this client's. It is for operators who know that a holder is stuck. Many holders
// go in several steps, so after an error some may be left.
func (c *Client) ForceUnlock(ctx context.Context, name string) error {
	return lockError("force unlock", name, c.forceUnlock(ctx, name))
}

func (c *Client) forceUnlock(ctx context.Context, name string) error {
	t, key := c.transport, c.config.prefix.LockKey(name)
	var fence int64
	// An evicted lock does not show its holders' fences. They put it back when they hear the first alarm.
	for range 2 {
		entries, foreign, err := c.inspect(ctx, name)
		if fence = stateOf(entries, foreign).Fence; foreign != nil {
			return fmt.Errorf("%w: the key belongs to another library", ErrBusy)
		} else if fence == 0 {
			return err
		}
		own := c.loseOwn(name, fence)
		if err := t.Do(ctx, t.NewCall(protocol.Revoke(key, fence), clock.Now())).Err; err != nil {
			return err
		}
		if len(own) > 0 && c.onlyHolders(ctx, key, fence, own) {
			break
		}
		select {
		case <-time.After(protocol.QuietTime):
		case <-ctx.Done():
			return errs.OfContext(ctx)
		}
		if !slices.ContainsFunc(entries, func(e protocol.Entry) bool { return e.Fence == protocol.StandInFence }) {
			break
		}
	}
	for began, size := clock.Now(), int64(forcePage); ; size = nextPage(size, began) {
		result := t.Do(ctx, t.NewCall(protocol.Force(key, size, fence), clock.Now()))
		if result.Err != nil || result.Status != protocol.StatusMore {
			return result.Err
		}
	}
}

// loseOwn ends this client's holds up to fence, and returns their ids.
func (c *Client) loseOwn(name string, fence int64) map[string]bool {
	ids := map[string]bool{}
	for g := range c.table.holdsOn(name) {
		if g.state.Fence() <= fence && g.state.Phase() != hold.Lost {
			g.state.Lose(hold.ErrForced)
			ids[g.id] = true
		}
	}
	return ids
}

// onlyHolders reports whether every holder up to a revoked fence is among ids. It reads the lock again,
// because another process may have re-entered before the fence was revoked.
func (c *Client) onlyHolders(ctx context.Context, key string, fence int64, ids map[string]bool) bool {
	entries, _, err := c.readEntries(ctx, key, inspectPage, true)
	return err == nil && !slices.ContainsFunc(entries, func(e protocol.Entry) bool {
		return e.Fence != 0 && e.Fence <= fence && !ids[e.ID]
	})
}

// nextPage lets pages grow once the network has proved too slow for small ones.
func nextPage(size int64, began clock.Instant) int64 {
	if clock.Now().Sub(began) > transport.CallTimeout/4 {
		return 2 * size
	}
	return size
}

// inspect returns a lock's entries, or its State if it is another library's.
func (c *Client) inspect(ctx context.Context, name string) (_ []protocol.Entry, foreign *State, _ error) {
	if err := cmp.Or(c.checkUsable(name), errs.OfContext(ctx)); err != nil {
		return nil, nil, err
	}
	c.nameHolders(ctx, name)
	return c.readEntries(ctx, c.config.prefix.LockKey(name), inspectPage, false)
}

// readEntries begins with a page of size. With holdersOnly it stops once it has seen a waiter.
func (c *Client) readEntries(ctx context.Context, key string, size int64, holdersOnly bool) (entries []protocol.Entry, foreign *State, err error) {
	t := c.transport
	for began, bookmark := clock.Now(), ""; ; size = max(inspectPage, nextPage(size, began)) {
		switch page := t.Do(ctx, t.NewCall(protocol.Inspect(key, size, bookmark), began)); {
		case page.Err != nil:
			return nil, nil, protocol.Failure{Err: page.Err, Trouble: page.Trouble}
		case page.Status == protocol.StatusForeign:
			return nil, &State{Mode: ModeForeign, TTL: page.Time}, nil
		case page.Status == protocol.StatusGone:
			entries, bookmark, size = nil, "", 2*size // or a lock that keeps changing might never be read
		default:
			entries, bookmark, err = protocol.ParsePage(page.Page, entries)
			if bookmark == "" || holdersOnly && len(entries) > 0 && entries[len(entries)-1].Fence == 0 {
				return entries, nil, err
			}
		}
	}
}

func stateOf(entries []protocol.Entry, foreign *State) (s State) {
	if foreign != nil {
		return *foreign
	}
	for _, e := range entries {
		mode, limit := modeOf(e.Limit)
		var since time.Time
		if e.Since != 0 {
			since = time.UnixMilli(int64(e.Since))
		}
		if e.Fence == 0 {
			s.Waiters = append(s.Waiters, Waiter{Owner(e.Owner), mode, limit, e.Label, since})
			continue
		}
		s.Mode, s.Limit, s.Fence, s.TTL = mode, min(limit, cmp.Or(s.Limit, limit)), max(s.Fence, e.Fence), max(s.TTL, e.TTL)
		if last := len(s.Holders) - 1; last >= 0 && s.Holders[last].Fence == e.Fence {
			s.Holders[last].Count += e.Count // the same owner, from another place
			s.Holders[last].TTL = max(s.Holders[last].TTL, e.TTL)
		} else if e.Count > 0 {
			s.Holders = append(s.Holders, Holder{Owner(e.Owner), e.Count, e.Fence, e.TTL, e.Label, since})
		}
	}
	// Holds that were put back are stored in the order of their return.
	slices.SortStableFunc(s.Holders, func(a, b Holder) int { return cmp.Compare(a.Fence, b.Fence) })
	return s
}

func modeOf(limit int) (_ Mode, shown int) {
	switch limit {
	case protocol.Exclusive:
		return ModeExclusive, 0
	case protocol.Shared:
		return ModeShared, 0
	}
	return ModeLimited, limit
}
