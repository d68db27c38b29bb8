package reentrant

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// A grant is this process's side of one entry in Redis: a lease, and the stack of levels that
// share it. It does no I/O. Its life goes one way:
//
//	acquiring → held → released
//	    ↓        ↓  ↘
//	abandoned   lost ← closed
//
// A closed or lost grant keeps its levels until they are unlocked, since only then may the lock in
// Redis be given up.
type grant struct {
	client *Client
	name   string
	key    string
	id     string
	owner  Owner
	named  bool      // the owner came from WithOwner
	born   time.Time // when the acquisition began

	// Fixed when the grant is made.
	receipt receipt

	deadline atomic.Int64 // nanoseconds after born; written under mu

	// The watchdog's, guarded by its mutex.
	wake      time.Time
	heapIndex int // from 1; 0 when not in the heap
	renewal   *op

	mu          sync.Mutex // guards the fields below, and the mutable ones of the levels
	state       grantState
	top         *Hold
	depth       int
	seq         int64 // numbers the requests that change something, so Redis ignores old ones
	drops       int64 // how many levels we know to have been released elsewhere
	renewAt     time.Time
	thin        bool  // Redis may still have the lock thin; only speed depends on it
	provisional bool  // handed over, and not yet renewed to a full lease
	minHold     bool  // the caller has the hold, so Redis may honour its MinHold
	capped      bool  // MaxHold allows no further renewal
	trouble     error // why the last renewal failed
	loss        error
	turnByGoid  map[int64]*turn
}

type grantState uint8

const (
	acquiring grantState = iota
	abandoned
	held
	closed
	lost
	released
)

var (
	errRemoved = fmt.Errorf("%w: it is no longer in Redis", ErrLost)
	errDropped = fmt.Errorf("%w: its owner released it elsewhere", ErrLost)
	errForced  = fmt.Errorf("%w: ForceUnlock removed it", ErrLost)
	errMaxHold = fmt.Errorf("%w: MaxHold was reached", ErrLost)
	errExpired = fmt.Errorf("%w: the lease ran out", ErrLost)
)

// safeUntil is the last moment at which a holder may count on a ttl that Redis granted to a request
// sent at sent. The margin covers a late timer, and clocks whose rates differ by up to 1%.
func safeUntil(sent time.Time, ttl time.Duration) time.Time {
	margin := 10*time.Millisecond + min(ttl/10, 200*time.Millisecond) + ttl/100
	return sent.Add(ttl - margin)
}

func (g *grant) deadlineTime() time.Time { return g.born.Add(time.Duration(g.deadline.Load())) }

func (g *grant) overdue() bool { return time.Since(g.born) >= time.Duration(g.deadline.Load()) }

// local reports whether the grant's levels are counted only in this process.
func (g *grant) local() bool { return g.client.config.localReentry && !g.named }

// extendLocked counts on a ttl that Redis has confirmed.
func (g *grant) extendLocked(sent time.Time, ttl time.Duration) {
	if deadline := int64(safeUntil(sent, ttl).Sub(g.born)); deadline > g.deadline.Load() {
		g.deadline.Store(deadline)
		g.renewAt, g.trouble = g.client.onTick(sent.Add(ttl/3), ttl/30), nil
	}
}

// leasedLocked reports whether the grant has the lock for as long as its deadline allows.
func (g *grant) leasedLocked() bool { return g.state == held || g.state == closed }

// checkLocked notices a lease that has run out, so that nobody depends on the watchdog being on time.
func (g *grant) checkLocked() {
	if !g.leasedLocked() || !g.overdue() {
		return
	}
	switch {
	case g.capped:
		g.loseLocked(errMaxHold)
	case g.trouble != nil:
		g.loseLocked(fmt.Errorf("%w; the last renewal failed: %s", errExpired, g.trouble.Error()))
	default:
		g.loseLocked(errExpired)
	}
}

func (g *grant) lose(why error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.loseLocked(why)
}

func (g *grant) loseLocked(why error) {
	if !g.leasedLocked() {
		return
	}
	g.state, g.loss = lost, why
	g.endLevelsLocked(ErrLost, why)
	g.client.reportLoss(g, why)
}

// close returns a last renewal if the grant does not yet have the lease that it is to last out.
func (g *grant) close() *op {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.checkLocked(); g.state != held {
		return nil
	}
	g.state = closed
	g.endLevelsLocked(ErrClosed, ErrClosed)
	if !g.provisional {
		return nil
	}
	return g.renewalOpLocked(time.Now())
}

func (g *grant) endLevelsLocked(cause, detail error) {
	for h := g.top; h != nil; h = h.below {
		if h.endLocked(cause) {
			g.client.reportEndLater(h, detail)
		}
	}
}

// keepParametersLocked is the text that lua/keep.lua reads. A lease of 0 renews nothing.
func (g *grant) keepParametersLocked(lease time.Duration) string {
	count := g.depth
	if g.local() {
		count = 1
	}
	return numbers(' ', lease.Milliseconds(), g.seq, int64(count), g.drops, bit(g.minHold))
}

// keptLocked takes in the answer to a keep. spare is how many of the levels that were released
// elsewhere the caller accounts for; it returns how many of those it used.
func (g *grant) keptLocked(r reply, spare int64) (used int64) {
	if r.status == statusGone {
		g.loseLocked(errRemoved)
		return 0
	}
	missed := r.drops - g.drops
	if missed <= 0 || g.state == released {
		return 0
	}
	g.drops = r.drops
	g.seq++
	used = min(missed, spare)
	for h := g.top; h != nil && missed > used; {
		below := h.below
		if h.counted {
			missed--
			if g.depth == 1 {
				g.loseLocked(errDropped)
				break
			}
			if h.endLocked(ErrLost) {
				g.client.reportEndLater(h, errDropped)
			}
			g.removeLocked(h)
		}
		h = below
	}
	return used
}

func (g *grant) pushLocked(h *Hold) {
	h.below, h.stacked = g.top, true
	if g.top != nil {
		g.top.above = h
	}
	g.top = h
	g.depth++
	g.seq++
	h.count, h.counted = g.depth, g.local()
}

func (g *grant) removeLocked(h *Hold) {
	if h.below != nil {
		h.below.above = h.above
	}
	if h.above != nil {
		h.above.below = h.below
	} else {
		g.top = h.below
	}
	h.above, h.below, h.stacked = nil, nil, false
	g.depth--
	g.seq++
	g.passTurnLocked()
}
