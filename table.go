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
	byName  map[string]*grant // the first of a ring: holds, newest first, and then the rest, newest last
	waiting map[string]*grant // by id, those that expect a notice
	unheard clock.Instant     // when a notice last found no grant there
	waits   waits
	turns   map[turnKey]*ownerStack
	watchdog
}

// A tableEntry is a grant's place in the table.
type tableEntry struct {
	next, previous *grant     // in the ring of its name
	wait           *wait      // nil until the acquisition waits or is sent a notice, and once it is a hold
	party          *party     // nil unless others wait in its place, or it does in theirs
	heir           *grant     // has taken over its place or its lease; written under the grant's mutex too
	turn           *ownerTurn // nil unless it took one
	stage          stage

	heapIndex int32           // from 1; 0 when it is not in the watchdog's heap
	wake      clock.Instant   // its key there
	since     clock.Instant   // when it began to be acquired, or became a hold
	call      *transport.Call // its newest renewal or check, until that is answered
}

// A stage is how a grant stands in the table.
type stage uint8

const (
	unlisted  stage = iota
	following       // it waits in another's place, and only that one's party knows of it
	asking
	sharing // asking, and others may join its place
	holding
)

func (t *table) init(c *Client) {
	t.client, t.byName, t.waiting, t.turns = c, map[string]*grant{}, map[string]*grant{}, map[turnKey]*ownerStack{}
}

// add must come before an attempt's first request. It returns false
// if the attempt has joined another's place instead, and is to make no request.
func (a *acquisition) add(at *attempt, mayShare bool) (asks bool) {
	t, g := &a.client.table, at.grant
	g.since = a.began
	t.mu.Lock()
	defer t.mu.Unlock()
	if mayShare && t.openPartyLocked(g) != nil {
		// The lock can be passed to it as soon as it is a member, so its hold must be ready.
		t.mu.Unlock()
		at.hold = a.newHold(&g.outermost, g, nil)
		t.mu.Lock()
		if p := t.openPartyLocked(g); p != nil {
			g.party, g.stage, p.members = p, following, append(p.members, g)
			at.wait = g.waitLocked()
			t.rosterChangedLocked(p)
			return false
		}
	}
	if t.listLocked(g, asking); mayShare {
		g.stage = sharing
	}
	return true
}

func (t *table) listLocked(g *grant, s stage) {
	// Most acquisitions never wait, so a client that has no waiters spares itself the entry.
	if g.stage = s; s != holding && (t.waits.ticking || g.wait != nil) {
		t.waiting[g.id] = g
	}
	t.linkLocked(g)
}

// expectNoticesLocked is for a grant that begins to wait. If a notice may have overtaken the reply that
// told it to wait, it asks again at once.
func (t *table) expectNoticesLocked(g *grant) {
	if t.waiting[g.id] == nil {
		if t.waiting[g.id] = g; t.unheard >= g.since {
			g.waitLocked().notifyLocked(protocol.Notice{})
		}
	}
}

// linkLocked keeps holds ahead of waiters, so that a long line does not slow the search for them.
func (t *table) linkLocked(g *grant) {
	first := t.byName[g.name]
	if first == nil {
		g.next, g.previous = g, g
	} else {
		g.next, g.previous = first, first.previous
		g.next.previous, g.previous.next = g, g
	}
	if first == nil || g.stage == holding {
		t.byName[g.name] = g
	}
}

func (t *table) unlinkLocked(g *grant) {
	if g.next == g {
		delete(t.byName, g.name)
	} else if t.byName[g.name] == g {
		t.byName[g.name] = g.next
	}
	g.next.previous, g.previous.next = g.previous, g.next
	g.next, g.previous = nil, nil
}

// begin makes a hold of a grant whose place has been granted. It returns false if the client is closed.
func (t *table) begin(g *grant, p *hold.Place) bool {
	now := clock.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.waiting, g.id)
	if g.wait, g.since, g.stage = nil, now, holding; g.next != g {
		t.unlinkLocked(g)
		t.linkLocked(g)
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	g.state.Begin(now, p, &g.outermost.state)
	if g.party != nil {
		g.party.answeredLocked(nil)
	}
	if g.state.Followed = g.party.hasMembers(); g.state.Followed && !p.Last.Reserved {
		if t.splitLocked(g); p.Last.Compact {
			g.party.rest = nil // there is no line that could overtake them
		}
	}
	return t.watchLocked(g, p.Last.Sent)
}

// remove takes out a hold that is to be released. If the rest of its party is still on its way back into
// line, it returns a channel that is closed when they are there.
func (t *table) remove(g *grant) (rejoined <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.removeLocked(g); g.party.hasMembers() {
		g.mu.Lock()
		defer g.mu.Unlock()
		t.splitLocked(g)
	}
	if g.party == nil || g.party.rest == nil {
		return nil
	}
	return g.party.rest.joining
}

func (t *table) removeLocked(g *grant) {
	if g.stage <= following {
		return
	}
	if t.unwatchLocked(g); g.stage != holding {
		delete(t.waiting, g.id)
	}
	t.unlinkLocked(g)
	g.stage = unlisted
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
		for g := range t.holdsOnLocked(name) {
			g.mu.Lock()
			more := yield(g)
			if g.mu.Unlock(); !more {
				return
			}
		}
	}
}

// holdsOnLocked is holdsOn without the grants' mutexes.
func (t *table) holdsOnLocked(name string) iter.Seq[*grant] {
	return func(yield func(*grant) bool) {
		first := t.byName[name]
		for g := first; g != nil && g.stage == holding && yield(g) && g.next != first; {
			g = g.next
		}
	}
}

// notify passes a notice to its waiter.
func (t *table) notify(n protocol.Notice) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if g := t.waiting[n.ID]; g != nil {
		g.waitLocked().notifyLocked(n)
	} else {
		t.unheard = clock.Now()
	}
}

// notifyAll has every waiter ask now.
func (t *table) notifyAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unheard = clock.Now()
	for _, g := range t.waiting {
		g.waitLocked().notifyLocked(protocol.Notice{})
	}
}

func (g *grant) waitLocked() *wait {
	if g.wait == nil {
		g.wait = &wait{grant: g, notices: make(chan protocol.Notice, 1)}
	}
	return g.wait
}
