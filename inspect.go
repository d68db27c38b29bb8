package reentrant

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// inspectPage is how many holders and waiters one script call lists, in about a millisecond.
const inspectPage = 200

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
// know that a holder is stuck.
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
		// Naming the fence keeps a second run of the op from removing a later holder.
		err = c.store.do(ctx, verbForce, c.key(name), strconv.FormatInt(state.Fence, 10), "").err
	}
	return lockError("force unlock", name, err)
}

func (c *Client) inspect(ctx context.Context, name string) (State, error) {
	if err := c.checkUsable(name); err != nil {
		return State{}, err
	}
	if err := contextError(ctx); err != nil {
		return State{}, err
	}
	began := time.Now()
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errNoAnswer)
	defer cancel()
	var entries strings.Builder
	for bookmark, size := "", int64(inspectPage); ; {
		page := c.store.do(ctx, verbInspect, c.key(name), bookmark, strconv.FormatInt(size, 10))
		switch {
		case page.err != nil:
			return State{}, page.err
		case page.status == statusForeign:
			return State{Mode: ModeForeign, TTL: page.ttl}, nil
		case page.status == statusGone:
			bookmark = ""
			entries.Reset()
		default:
			bookmark = page.entries.next()
			if entries.WriteString(string(page.entries)); bookmark == "" {
				return parseState(words(entries.String())), nil
			}
		}
		// Larger pages bring the end nearer on a lock that keeps changing, or over a slow network.
		if page.status == statusGone || time.Since(began) > callTimeout/4 {
			size *= 2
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
