package reentrant

import (
	"iter"
	"sync"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/hold"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/transport"
)

// A table has all of a client's holds and waits. watchdog.go has its work in time.
type table struct {
	client *Client

	mu      sync.Mutex        // guards the fields below, and each grant's tableEntry; taken before a grant's
	byName  map[string]*grant // the newest, from which older leads to the rest
	waiting map[string]*grant // by id, those that are still being acquired
	turns   map[turnKey]*ownerStack
	watchdog
}

// A tableEntry is a grant's place in the table.
type tableEntry struct {
	older, newer *grant               // of the same name
	notices      chan protocol.Notice // nil until the acquisition waits, or is sent a notice
	turn         *ownerTurn           // nil unless it took one
	named        bool                 // its owner came from WithOwner
	listed       bool

	heapIndex int32           // from 1; 0 when it is not in the watchdog's heap
	wake      clock.Instant   // its key there
	since     clock.Instant   // when it became a hold
	call      *transport.Call // its newest renewal or check, until that is answered
}

func (t *table) init(c *Client) {
	t.client, t.byName, t.waiting, t.turns = c, map[string]*grant{}, map[string]*grant{}, map[turnKey]*ownerStack{}
}

// add must come before a grant's first request, so that no notice can overtake it.
func (t *table) add(g *grant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if g.older = t.byName[g.name]; g.older != nil {
		g.older.newer = g
	}
	t.byName[g.name], t.waiting[g.id], g.listed = g, g, true
}

// begin makes a hold of a grant whose place has been granted. It returns false if the client is closed.
func (t *table) begin(g *grant, p *hold.Place) bool {
	now := clock.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.waiting, g.id)
	g.notices, g.since = nil, now

	g.mu.Lock()
	defer g.mu.Unlock()
	g.state.Begin(now, &p.Last, p.Seq, &g.outermost.level)
	return t.watchLocked(g, p.Last.Sent)
}

func (t *table) remove(g *grant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removeLocked(g)
}

func (t *table) removeLocked(g *grant) {
	if !g.listed {
		return
	}
	if t.unwatchLocked(g); g.since == 0 {
		delete(t.waiting, g.id)
	}
	if g.older != nil {
		g.older.newer = g.newer
	}
	switch {
	case g.newer != nil:
		g.newer.older = g.older
	case g.older != nil:
		t.byName[g.name] = g.older
	default:
		delete(t.byName, g.name)
	}
	g.older, g.newer, g.listed = nil, nil, false
}

// passTurn lets in the next Do that shares g's WithOwner ctx, if g took a turn among those.
func (t *table) passTurn(g *grant) {
	if g.turn != nil { // it never changes, so it may be read without the mutex
		t.mu.Lock()
		defer t.mu.Unlock()
		t.passTurnLocked(g.turn)
	}
}

// holdsOn yields the grants of name that have become holds, newest first. Each comes with its mutex held.
func (t *table) holdsOn(name string) iter.Seq[*grant] {
	return func(yield func(*grant) bool) {
		t.mu.Lock()
		defer t.mu.Unlock()
		for g, more := t.byName[name], true; g != nil && more; g = g.older {
			if g.since != 0 {
				g.mu.Lock()
				more = yield(g)
				g.mu.Unlock()
			}
		}
	}
}

// notices returns the channel for the notices to a grant that is being acquired.
func (t *table) notices(g *grant) chan protocol.Notice {
	t.mu.Lock()
	defer t.mu.Unlock()
	return g.noticesLocked()
}

func (e *tableEntry) noticesLocked() chan protocol.Notice {
	if e.notices == nil {
		e.notices = make(chan protocol.Notice, 1)
	}
	return e.notices
}

// notify passes a notice to its waiter.
func (t *table) notify(n protocol.Notice) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if g := t.waiting[n.ID]; g != nil {
		g.notifyLocked(n)
	}
}

// notifyAll has every waiter ask now.
func (t *table) notifyAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, g := range t.waiting {
		g.notifyLocked(protocol.Notice{})
	}
}

// notifyLocked replaces an unread notice. At worst that makes the waiter ask for what it was told.
func (e *tableEntry) notifyLocked(n protocol.Notice) {
	notices := e.noticesLocked()
	select {
	case <-notices:
	default:
	}
	notices <- n
}
