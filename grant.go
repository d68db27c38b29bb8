package reentrant

import (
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
	id       string
	deadline atomic.Int64 // a copy of state.Deadline, so that a ctx can look without the mutex

	tableEntry

	mu        sync.Mutex // guards the changing parts of state and of each level's Hold
	state     hold.Grant[*Hold]
	outermost Hold
}

// newGrant enters a new acquisition of name in the client's table.
func (a *acquisition) newGrant(name string, turn *ownerTurn) *grant {
	c, random := a.client, newUUID()
	// One string holds the key, the id and the owner, because each allocation shows in a lock's cost.
	text := c.config.prefix.AppendLockKey(make([]byte, 0, 256), name)
	keyEnd := len(text)
	text = c.id.AppendID(text, random)
	idEnd := len(text)
	if a.named == nil {
		text = appendOwner(text, a.goroutine, random)
	}
	all := string(text)

	g := &grant{client: c, name: name, id: all[keyEnd:idEnd]}
	g.turn, g.named = turn, a.named != nil
	g.state.Observer, g.state.Key, g.state.Owner = g, all[:keyEnd], all[idEnd:]
	g.state.Terms, g.state.Local = &c.defaults.Terms, c.config.localReentry && !g.named
	if g.named {
		g.state.Owner = string(*a.named)
	}
	if a.Terms != c.defaults.Terms {
		g.state.Terms = new(a.Terms)
	}
	c.table.add(g)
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

// abandon ends an acquisition that will not become a hold.
func (g *grant) abandon() {
	g.client.table.remove(g)
	g.client.table.passTurn(g)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.state.Abandon()
}

// LateReply implements transport.LateReplier.
func (g *grant) LateReply() {
	g.mu.Lock()
	requests := g.state.LateReply(g.id)
	g.mu.Unlock()
	for _, r := range requests {
		g.client.transport.Start(g.freeingCall(r, clock.Now()).Detach())
	}
}

// LevelEnded implements hold.Observer.
func (g *grant) LevelEnded(h *Hold, cause, detail error) {
	h.cancel(cause)
	if h.extra != nil && h.extra.cancelCleanup != nil {
		h.extra.cancelCleanup(cause)
	}
	if detail != nil && h.announced != 0 {
		g.client.reportEndLater(h, detail)
	}
}

// WaitEnded implements hold.Observer.
func (*grant) WaitEnded(h *Hold) { close(h.extra.turn) }

// Lost implements hold.Observer.
func (g *grant) Lost(why error) {
	g.deadline.Store(0)
	g.client.warn("reentrant: lock lost", "name", g.name, "fence", g.state.Receipt().Fence, "reason", why)
}
