package reentrant

import (
	"context"
	"slices"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/hold"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/transport"
)

// joinSearch bounds how many of a name's newest grants a caller looks at for a place to share.
const joinSearch = 8

// A party is the callers that share one place in line, as internal/hold/party.go describes. The leader
// asks Redis or holds the lock, and the members wait for it. The table's mutex guards it all.
type party struct {
	leader  *grant
	members []*grant
	opened  clock.Instant
	refusal error // what Redis last said to the leader, if that was not that the lock is busy
	roster  rosterState

	rest    *party        // where its members have gone, if they must be in line before the leader releases
	joining chan struct{} // closed once Redis has answered a party that was split off; then nil
}

// A promotion tells a member that its wait for the leader is over. If it has neither a place to go on
// with nor an error, the member now holds the lock.
type promotion struct {
	place *hold.Place
	err   error
}

func (p *party) hasMembers() bool { return p != nil && len(p.members) > 0 }

// answeredLocked notes Redis's answer to the leader, or the lack of one.
func (p *party) answeredLocked(refusal error) {
	if p.refusal = refusal; p.joining != nil {
		close(p.joining)
		p.joining = nil
	}
}

func (g *grant) partyLocked() *party {
	if g.party == nil {
		g.party = &party{leader: g, opened: g.since}
	}
	return g.party
}

// openPartyLocked returns a party that g may join, or nil.
func (t *table) openPartyLocked(g *grant) *party {
	leader := t.byName[g.name]
	for i := 0; i < joinSearch && leader != nil; i++ {
		leader = leader.previous // a small ring comes round again, which does no harm
		recent := leader.stage == sharing && g.since.Sub(leader.since) <= hold.ShareWindow
		if recent && leader.state.Terms.Lease == g.state.Terms.Lease && len(leader.partyLocked().members) < protocol.PartySize-1 {
			return leader.party
		}
	}
	return nil
}

// promoteLocked makes the first member the leader, and wakes it.
func (t *table) promoteLocked(p *party, s stage, place *hold.Place) {
	next := p.members[0]
	p.leader, p.members = next, p.members[1:]
	t.listLocked(next, s)
	next.wait.promotion = &promotion{place: place}
	next.wait.notifyLocked(protocol.Notice{})
}

// split sends the members of g's party back to the front of the line, in a place of their own. That is
// for when the lock cannot be passed to them within this process.
func (t *table) split(g *grant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	t.splitLocked(g)
}

// splitLocked needs g's mutex too.
func (t *table) splitLocked(g *grant) {
	g.state.Followed = false
	if old := g.party; old.hasMembers() && old.leader == g {
		t.regroupLocked(old, true)
	}
}

// regroupLocked moves a party's members to a new place.
func (t *table) regroupLocked(old *party, front bool) {
	p := &party{members: old.members, opened: old.opened}
	if old.members = nil; front {
		old.rest, p.joining = p, make(chan struct{})
	}
	for _, member := range p.members {
		member.party = p
	}
	t.promoteLocked(p, asking, new(hold.Rejoin(p.members[0].state.Terms, front)))
	t.rosterChangedLocked(p)
}

// abandon ends an acquisition that will not become a hold. If it gives up for a reason of its own, the
// next member of its party goes on with the place, and abandon returns true. Otherwise the members
// fail with err, or begin again if the place is void or there is no error.
func (t *table) abandon(g *grant, place *hold.Place, ownReason bool, err error) (inherited bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.removeLocked(g); g.turn != nil {
		t.passTurnLocked(g.turn)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.state.Abandon()
	switch p := g.party; {
	case !p.hasMembers():
	case place.Void(), err == nil:
		t.regroupLocked(p, false)
	case ownReason:
		g.heir = p.members[0]
		g.heir.id = g.id
		t.promoteLocked(p, asking, new(place.Inherit(g.heir.state.Terms)))
		t.rosterChangedLocked(p)
		return true
	default:
		for _, member := range p.members {
			member.stage, member.wait.promotion = unlisted, &promotion{err: err}
			member.wait.notifyLocked(protocol.Notice{})
		}
		p.members = nil
	}
	if g.party != nil {
		g.party.answeredLocked(nil)
	}
	return false
}

// leaveParty ends a member's wait. It returns the member's promotion instead, if that came first.
func (t *table) leaveParty(w *wait) (_ *promotion, refusal error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if delete(t.waits.all, w); w.promotion != nil {
		return w.promotion, nil
	}
	g, p := w.grant, w.grant.party
	g.stage, p.members = unlisted, slices.DeleteFunc(p.members, func(member *grant) bool { return member == g })
	t.rosterChangedLocked(p)
	return nil, p.refusal
}

// pass unlocks l and gives the lock to the next member of its party, with no round trip. It returns
// false, and does nothing, if that is not possible.
func (t *table) pass(l *level, now clock.Instant) (_ hold.Exit, passed bool) {
	g := l.grant
	t.mu.Lock()
	defer t.mu.Unlock()
	// Once the watchdog has stopped, nothing would end the next holder's ctx with its lease.
	if !g.party.hasMembers() || g.party.leader != g || t.stopped {
		return hold.Exit{}, false
	}
	next := g.party.members[0]
	g.mu.Lock()
	defer g.mu.Unlock()
	next.mu.Lock() // nothing that holds a later grant's mutex takes an earlier one's
	defer next.mu.Unlock()
	exit, passed := g.state.PassTo(now, &l.state, &next.state, &next.outermost.state)
	if !passed {
		return exit, false
	}
	t.removeLocked(g)
	g.heir, next.id, next.since = next, g.id, now
	t.promoteLocked(g.party, holding, nil)
	next.wait, next.state.Followed = nil, g.party.hasMembers()
	t.watchLocked(next, now)
	return exit, true
}

// revealOwner returns the grant's owner, once others can present it.
func (g *grant) revealOwner() Owner {
	_ = g.reveal() // if Redis cannot be reached now, the next renewal does it
	return Owner(g.state.Owner)
}

// reveal makes the grant's entry an ordinary one under its own owner. Somebody may then re-enter it from
// elsewhere, so it can no longer be passed on.
func (g *grant) reveal() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.state.Unnamed() {
		return nil
	}
	g.mu.Unlock()
	g.client.table.split(g)
	if g.mu.Lock(); !g.state.Unnamed() {
		return nil // it has been passed on meanwhile, and its owner must not open the next holder's entry
	}

	result := g.doLocked(protocol.VerbCheck)
	if g.state.Checked(clock.Now(), &result); result.Err == nil && result.Status == protocol.StatusHeld {
		g.state.Opened()
	}
	return result.Err
}

// nameHolders makes Redis name the present holders of name, where this client has passed it on.
func (c *Client) nameHolders(ctx context.Context, name string) {
	var calls []*transport.Call
	for g := range c.table.holdsOn(name) {
		if g.state.Unnamed() {
			calls = append(calls, g.newCallLocked(protocol.VerbCheck, clock.Now()))
		}
	}
	for _, call := range calls {
		call.RetryUntil = clock.Now().Add(shortestAnswerWait)
		c.transport.Do(ctx, call) // the caller's own request will meet any trouble too
	}
}
