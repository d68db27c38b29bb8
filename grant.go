package reentrant

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/hold"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/transport"
)

// A grant is one outermost acquisition of one name, from its first request to its release. Package
// hold makes its decisions. The grant gives them a mutex, and carries them out.
type grant struct {
	client   *Client
	name     string
	id       string       // changes only if it takes over another's place, before it becomes a hold
	deadline atomic.Int64 // a copy of state.Deadline, so that a ctx can look without the mutex

	tableEntry

	mu        sync.Mutex // guards the changing parts of state and of each level
	state     hold.Grant[*level]
	outermost level
}

// newGrant begins an acquisition of name. claim is what the caller's token says of it, or nil.
func (a *acquisition) newGrant(name string, claim *protocol.Claim, mayShare bool) *grant {
	c := a.client
	randomOwner, randomID := newRandom()
	// One string holds the key, the id and the owner, because each allocation shows in a lock's cost.
	text := c.config.prefix.AppendLockKey(make([]byte, 0, 256), name)
	keyEnd := len(text)
	text = c.id.AppendID(text, randomID, mayShare, a.Label)
	idEnd := len(text)
	if a.named == nil && claim == nil {
		text = appendOwner(text, a.goroutine, randomOwner)
	}
	all := string(text)

	g := &grant{client: c, name: name, id: all[keyEnd:idEnd]}
	s := &g.state
	s.Observer, s.Key, s.Owner, s.Terms = g, all[:keyEnd], all[idEnd:], &c.defaults.Terms
	if a.Terms != c.defaults.Terms || claim != nil {
		terms := a.Terms
		s.Terms = &terms
	}
	switch {
	case claim != nil:
		s.Owner, s.Terms.Maker = claim.Owner, claim.Maker()
	case a.named != nil:
		s.Owner, s.Named = string(*a.named), true
	default:
		s.Local = c.config.localReentry
	}
	return g
}

// overdue reports whether the grant's lease has run out, or it has been lost.
func (g *grant) overdue(now clock.Instant) bool { return now >= clock.Instant(g.deadline.Load()) }

// newCallLocked returns a call about the hold as it is now.
func (g *grant) newCallLocked(verb protocol.Verb, now clock.Instant) *transport.Call {
	if verb == protocol.VerbRelease {
		return g.freeingCall(g.state.Request(verb), now)
	}
	call := g.client.transport.NewCall(g.state.Request(verb), now)
	call.Late = g
	return call
}

// freeingCall is tried for as long as the lock might outlast it, up to a minute, even when its caller
// has stopped waiting.
func (g *grant) freeingCall(r protocol.Request, now clock.Instant) *transport.Call {
	call := g.client.transport.NewCall(r, now)
	call.RetryUntil = call.RetryUntil.Add(min(max(g.state.Terms.Lease, g.client.config.lease), time.Minute))
	return call
}

// cancelCall removes the acquisition's place or its grant. Unlike a release it leaves no MinHold behind.
func (g *grant) cancelCall() *transport.Call {
	return g.freeingCall(protocol.Cancel(g.state.Key, g.id, 0), clock.Now())
}

// doLocked sends a request about the hold and returns its result. It lets go of g.mu meanwhile.
func (g *grant) doLocked(verb protocol.Verb) protocol.Result {
	call := g.newCallLocked(verb, clock.Now())
	g.mu.Unlock()
	defer g.mu.Lock()
	return g.client.transport.Do(context.Background(), call)
}

// lockHeir locks and returns the grant that now has g's entry in Redis: g, or the last that it was passed on to.
func (g *grant) lockHeir() *grant {
	g.mu.Lock()
	for g.heir != nil {
		heir := g.heir
		g.mu.Unlock()
		g = heir
		g.mu.Lock()
	}
	return g
}

// LateReply implements transport.LateReplier.
func (g *grant) LateReply() {
	g = g.lockHeir()
	requests := g.state.LateReply(g.id)
	g.mu.Unlock()
	for _, r := range requests {
		g.client.transport.Start(g.freeingCall(r, clock.Now()).Detach())
	}
}

// LevelEnded implements hold.Observer.
func (g *grant) LevelEnded(l *level, cause, detail error) {
	l.cancel(cause)
	if l.extra != nil && l.extra.cancelCleanup != nil {
		l.extra.cancelCleanup(cause)
	}
	if detail != nil && l.announced != 0 {
		g.client.reportEndLater(l, detail)
	}
}

// WaitEnded implements hold.Observer.
func (*grant) WaitEnded(l *level) { close(l.extra.turn) }

// Lost implements hold.Observer.
func (g *grant) Lost(why error) {
	g.deadline.Store(0)
	g.client.warn("reentrant: lock lost", "name", g.name, "fence", g.state.Fence(), "reason", why)
	if g.state.Followed {
		g.client.group.Go(func() { g.client.table.split(g) }) // the table's mutex comes before the grant's
	}
}
