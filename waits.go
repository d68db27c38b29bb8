package reentrant

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/transport"
)

const (
	waitTick     = 20 * time.Millisecond
	rosterDelay  = 40 * time.Millisecond // a place that is served sooner never tells Redis who is in it
	rosterPause  = 500 * time.Millisecond
	scanInterval = 200 * time.Millisecond

	// rosterRefresh is how often a roster is sent again, because a failover can lose it and keep its place.
	rosterRefresh = 15 * time.Second
)

// A wait is an acquisition that waits: in line, in another's place, or for a turn. The table's mutex
// guards it.
type wait struct {
	grant   *grant               // nil if it waits for a turn
	notices chan protocol.Notice // also wakes it for a promotion or a deadlock

	// Set when it begins.
	ctx       context.Context
	name      string
	label     string
	began     clock.Instant
	caller    callSite
	goroutine int64

	promotion *promotion
	holds     []protocol.HoldRef // once it is slow
	slow      bool
	logged    bool
	deadlock  atomic.Pointer[error]
}

// waits is a client's waits, and the timer for what becomes due as they go on.
type waits struct {
	all       map[*wait]struct{}
	rosters   []*party // whose roster has changed
	ticking   bool
	scanned   clock.Instant
	searched  clock.Instant // when the last search for deadlocks began
	searching bool
}

// rosterState is how far Redis knows who waits in a place.
type rosterState struct {
	due     clock.Instant // when to tell it; 0 if there is nothing new
	sent    clock.Instant // when the last one went out; 0 if none has
	sending bool          // only one goes at a time, so that they arrive in order
	missed  bool          // the last one came before the place was in Redis
}

// notifyLocked replaces an unread notice. At worst that makes the waiter ask for what it was told.
func (w *wait) notifyLocked(n protocol.Notice) {
	select {
	case <-w.notices:
	default:
	}
	w.notices <- n
}

// beginWait enters the acquisition's wait for name in the table. w is nil if g has yet to make one, and g
// is nil for a turn. The caller must end it.
func (a *acquisition) beginWait(name string, g *grant, w *wait) *wait {
	t := &a.client.table
	t.mu.Lock()
	switch {
	case g == nil:
		w = new(wait)
	case w == nil:
		w = g.waitLocked()
		t.expectNoticesLocked(g)
	}
	if w.began == 0 {
		w.ctx, w.name, w.label, w.began, w.caller, w.goroutine = a.ctx, name, a.Label, clock.Now(), a.caller, a.goroutine
	}
	if t.waits.all == nil {
		t.waits.all = map[*wait]struct{}{}
	}
	t.waits.all[w] = struct{}{}
	t.startTickingLocked()
	t.mu.Unlock()
	a.waitedFor = name
	a.reportWait(name)
	return w
}

func (t *table) endWait(w *wait) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.waits.all, w)
}

func (t *table) startTickingLocked() {
	if !t.waits.ticking && !t.stopped {
		t.waits.ticking = true
		time.AfterFunc(waitTick, t.tickWaits)
	}
}

func (t *table) tickWaits() {
	t.mu.Lock()
	now := clock.Now()
	calls := t.dueRostersLocked(now)
	var aged []*wait
	if now.Sub(t.waits.scanned) >= scanInterval {
		t.waits.scanned, aged = now, t.agedWaitsLocked(now)
	}
	if t.waits.ticking = false; len(t.waits.all) > 0 || len(t.waits.rosters) > 0 {
		t.startTickingLocked()
	} else {
		t.waits.all, t.waits.rosters = nil, nil // give back what a crowd allocated
	}
	t.mu.Unlock()

	t.client.transport.Start(calls...)
	t.client.tendAged(aged)
}

// rosterChangedLocked has Redis told who waits in a place, unless the place is served first.
func (t *table) rosterChangedLocked(p *party) {
	if p.roster.due == 0 {
		p.roster.due, t.waits.rosters = p.opened.Add(rosterDelay), append(t.waits.rosters, p)
		t.startTickingLocked()
	}
}

// answeredInLine notes what Redis has said to a grant that waits.
func (t *table) answeredInLine(g *grant, r *protocol.Result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := g.party; p != nil {
		doubted := p.roster.missed || p.roster.sent != 0 && clock.Now().Sub(p.roster.sent) >= rosterRefresh
		if p.answeredLocked(r.Err); r.Joined || doubted && r.Status == protocol.StatusWaiting {
			t.rosterChangedLocked(p)
		}
	}
}

func (t *table) dueRostersLocked(now clock.Instant) (calls []*transport.Call) {
	later := t.waits.rosters[:0]
	for _, p := range t.waits.rosters {
		switch leader := p.leader; {
		case leader.stage == unlisted, leader.stage == holding && !p.hasMembers() && now < p.roster.due: // nobody is left to list
			p.roster.due = 0
		case now < p.roster.due || p.roster.sending:
			later = append(later, p)
		default:
			p.roster = rosterState{sent: now, sending: true}
			calls = append(calls, t.rosterCallLocked(p, now))
		}
	}
	clear(t.waits.rosters[len(later):])
	t.waits.rosters = later
	return calls
}

func (t *table) rosterCallLocked(p *party, now clock.Instant) *transport.Call {
	members := make([]protocol.Member, 0, 1+len(p.members))
	for _, g := range append([]*grant{p.leader}, p.members...) {
		m := protocol.Member{Owner: g.state.Owner}
		if g.wait != nil {
			m.Holds = g.wait.holds
		}
		members = append(members, m)
	}
	call := t.client.transport.NewCall(protocol.Roster(p.leader.state.Key, p.leader.id, now.Sub(p.opened), members), now)
	call.Done = func(_ *transport.Call, r *protocol.Result) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if p.roster.sending, p.roster.missed = false, r.Status == protocol.StatusGone; r.Err != nil {
			t.rosterChangedLocked(p)
			p.roster.due = clock.Now().Add(rosterPause)
		}
	}
	return call
}
