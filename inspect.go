package reentrant

import (
	"context"
	"fmt"
	"strings"
	"time"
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
	Limit   int           // the most holders, in ModeLimited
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
}

// A Waiter is one acquisition in a lock's line.
type Waiter struct {
	Owner Owner
	Mode  Mode
	Limit int
}

// Inspect returns a lock's holders and its line. It takes time in proportion to their number, and
// the answer may be out of date on arrival: never use it to decide that work is safe.
func (c *Client) Inspect(ctx context.Context, name string) (State, error) {
	state, err := c.inspect(ctx, name)
	return state, lockError("inspect", name, err)
}

// ForceUnlock removes a lock's holders, whoever they are, and lets the line move on. A free lock is
// no error; another library's lock is left alone, with [ErrBusy].
//
// This client's own holds are lost at once. Other holders learn of it at their next renewal, up to a
// third of a lease later, and until then they work beside the next holder. It is for operators who
// know that a holder is stuck. Many holders go in several steps, so after an error some may be left.
func (c *Client) ForceUnlock(ctx context.Context, name string) error {
	state, err := c.inspect(ctx, name)
	switch {
	case err != nil, state.Mode == ModeFree:
	case state.Mode == ModeForeign:
		err = fmt.Errorf("%w: the key belongs to another library", ErrBusy)
	default:
		for _, g := range c.watchdog.grantsOf(name) {
			if g.receipt.fence <= state.Fence {
				g.lose(errForced)
			}
		}
		err = c.force(ctx, name, state.Fence)
	}
	return lockError("force unlock", name, err)
}

// force removes the holders up to a fence.
func (c *Client) force(ctx context.Context, name string, fence int64) error {
	for began, size := time.Now(), int64(forcePage); ; size = nextPage(size, began) {
		result := c.store.do(ctx, c.store.newOp(verbForce, c.key(name), numbers(' ', size, fence), "", time.Now()))
		if result.err != nil || result.status != statusMore {
			return result.err
		}
	}
}

// nextPage lets pages grow once the network has proved too slow for small ones.
func nextPage(size int64, began time.Time) int64 {
	if time.Since(began) > callTimeout/4 {
		return 2 * size
	}
	return size
}

func (c *Client) inspect(ctx context.Context, name string) (State, error) {
	if err := c.checkUsable(name); err != nil {
		return State{}, err
	}
	if err := contextError(ctx); err != nil {
		return State{}, err
	}
	var entries strings.Builder
	for began, size, bookmark := time.Now(), int64(inspectPage), ""; ; size = nextPage(size, began) {
		o := c.store.newOp(verbInspect, c.key(name), numbers(' ', size)+" "+bookmark, "", began)
		o.general = bookmark != ""
		switch page := c.store.do(ctx, o); {
		case page.err != nil:
			return State{}, page.err
		case page.status == statusForeign:
			return State{Mode: ModeForeign, TTL: page.ttl}, nil
		case page.status == statusGone:
			bookmark, size = "", 2*size // or a lock that keeps changing might never be read
			entries.Reset()
		default:
			bookmark = page.entries.next()
			if entries.WriteString(string(page.entries)); bookmark == "" {
				return parseState(words(entries.String())), nil
			}
		}
	}
}

// parseState reads the entries that lua/inspect.lua lists.
func parseState(w words) State {
	var s State
	for w != "" {
		fence, count, ttl := w.number(), int(w.number()), w.millis()
		mode, limit := modeOf(int(w.number()))
		owner := ownerOfField(string(w.take(w.number())))

		if fence == 0 {
			s.Waiters = append(s.Waiters, Waiter{owner, mode, limit})
			continue
		}
		s.Mode, s.Limit, s.Fence, s.TTL = mode, limit, max(s.Fence, fence), max(s.TTL, ttl)
		if last := len(s.Holders) - 1; last >= 0 && s.Holders[last].Fence == fence {
			s.Holders[last].Count += count // the same owner, from another place
			s.Holders[last].TTL = max(s.Holders[last].TTL, ttl)
		} else if count > 0 {
			s.Holders = append(s.Holders, Holder{owner, count, fence, ttl})
		}
	}
	return s
}

func modeOf(limit int) (_ Mode, shown int) {
	switch limit {
	case exclusive:
		return ModeExclusive, 0
	case unlimited:
		return ModeShared, 0
	}
	return ModeLimited, limit
}
