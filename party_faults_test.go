package reentrant_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

func (r *rig) awaitOutageInLine(c *reentrant.Client) {
	r.Helper()
	redistest.Eventually(r, "the party's request has failed", func() bool { return reentrant.PartyRefusal(c, "a") != nil })
}

func TestAnOutageAtTheStartIsAWholePartysError(t *testing.T) {
	r := realRig(t)
	c, proxy := r.proxied()
	proxy.HoldRequest("acquire")
	leader, _ := r.openPlace(c)
	callers := append(r.joinPlace(c, 3), leader)
	proxy.Refuse()
	for _, caller := range callers {
		if err := receive(r, caller.result).err; err == nil || errors.Is(err, reentrant.ErrBusy) {
			r.Fatalf("got error %v, want an outage", err)
		}
	}
	r.leavesNothing(c)
}

func TestAPartyInLineRidesOutAnOutage(t *testing.T) {
	r := realRig(t)
	c, proxy := r.proxied()
	_, blocker := r.lock(r.ctx, r.client(), "a")
	leader, _ := r.openPlace(c)
	r.awaitListening(c)
	members := r.joinPlace(c, 2)
	proxy.Refuse()
	if err := c.Do(r.ctx, "a", nothing, reentrant.MaxWait(20*time.Millisecond)); err == nil || errors.Is(err, reentrant.ErrBusy) {
		r.Fatalf("got error %v, want an outage", err)
	}
	r.givesUp(leader)
	r.awaitOutageInLine(c)
	r.stillWaiting(members...)
	proxy.Heal()
	r.ok(blocker.Unlock())
	r.servedInOrder(blocker.Fence(), members...)
}

func TestAnOutageEndsOnlyAPartysCurrentHold(t *testing.T) {
	r := realRig(t)
	c, proxy := r.proxied(reentrant.WithLease(shortLease))
	second, rest := r.partyInside(c, 4)
	proxy.Refuse()
	r.ends(second.ctx, reentrant.ErrLost)
	r.awaitOutageInLine(c)
	r.stillWaiting(rest...)
	proxy.Heal()
	r.fenceIsFromRedis(r.servedInOrder(second.hold.Fence(), rest...))
	r.is(second.hold.Unlock(), reentrant.ErrLost)
	r.leavesNothing(c)
}

func TestARemovalEndsOnlyAPartysCurrentHold(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*rig, *reentrant.Client) error{
		"DEL":                   func(r *rig, _ *reentrant.Client) error { return r.rdb.Del(r.ctx, "lock:a").Err() },
		"ForceUnlock":           func(r *rig, c *reentrant.Client) error { return c.ForceUnlock(r.ctx, "a") },
		"another's ForceUnlock": func(r *rig, _ *reentrant.Client) error { return r.client().ForceUnlock(r.ctx, "a") },
	} {
		t.Run(name, func(t *testing.T) {
			r := realRig(t)
			c := r.client()
			second, rest := r.partyInside(c, 4)
			equal(r, "the holder's fence", r.inspect(c, "a").Fence, second.hold.Fence())
			r.ok(remove(r, c))
			third := r.granted(rest[0].result)
			equal(r, "the lost ctx has ended", second.ctx.Err() != nil, true)
			r.ends(second.ctx, reentrant.ErrLost)
			r.is(second.hold.Unlock(), reentrant.ErrLost)
			equal(r, "the holder's fence", r.inspect(c, "a").Fence, third.Fence())
			r.ok(third.Unlock())
			r.servedInOrder(max(second.hold.Fence(), third.Fence()), rest[1])
			r.leavesNothing(c)
		})
	}
}

func TestAPartyKeepsALockThatRedisForgets(t *testing.T) {
	t.Parallel()
	for name, forget := range map[string]func(*rig) error{
		"restart":  func(r *rig) error { return r.server.Restart() },
		"eviction": func(r *rig) error { return r.rdb.Del(r.ctx, "lock:a").Err() },
	} {
		t.Run(name, func(t *testing.T) {
			r := realRig(t, "maxmemory 100mb", "maxmemory-policy volatile-lru")
			c, rival := r.client(), r.client()
			second, rest := r.partyInside(c, 5)
			r.ok(forget(r))
			r.ok(second.hold.Unlock())
			third := receive(r, rest[0].result)
			r.ok(third.err)
			redistest.Eventually(r, "the lock is back", func() bool {
				state, _ := rival.Inspect(r.ctx, "a")
				return state.Fence == third.hold.Fence()
			})
			r.ok(third.ctx.Err())
			holder := reentrant.WithOwner(r.ctx, r.inspect(rival, "a").Holders[0].Owner)
			r.is(rival.Unlock(holder, "a"), reentrant.ErrNotHeld) // it has come back sealed
			r.ok(third.hold.Unlock())
			equal(r, "the last fence", r.servedInOrder(third.hold.Fence(), rest[1:]...), third.hold.Fence()+2)
			r.leavesNothing(c)
		})
	}
}

func TestAPartyInLineWaitsOutARestart(t *testing.T) {
	r := realRig(t)
	c := r.client(reentrant.WithRecovery(shortLease))
	blocker, callers := r.partyInLine(c, 3)
	r.ok(r.server.Restart())
	r.ok(blocker.Unlock())
	// A grant in a recovery is void, and the caller that got it begins again behind the others.
	for fence, left := blocker.Fence(), len(callers); left > 0; left-- {
		next := -1
		redistest.Eventually(r, "a caller is served", func() bool {
			next = slices.IndexFunc(callers, func(caller partyCaller) bool { return len(caller.result) > 0 })
			return next >= 0
		})
		fence = r.servedInOrder(fence, callers[next])
	}
	r.leavesNothing(c)
}

func TestAPartysGrantIsOnTheReplicaBeforeItIsUsed(t *testing.T) {
	r := realRig(t)
	replica, link := r.replica()
	c := r.client()
	blocker, callers := r.partyInLine(c, 3)
	owner := r.inspect(c, "a").Waiters[0].Owner
	r.awaitListening(c)
	link.Delay(50 * time.Millisecond)
	unlocked := make(chan error, 1)
	go func() { unlocked <- blocker.Unlock() }()
	first := r.granted(callers[0].result)
	equal(r, "count on the replica", replica.count("a", owner), 1)
	reserved, err := replica.rdb.Get(r.ctx, "lock:reentrant.fence").Int64()
	r.ok(err)
	r.ok(first.Unlock())
	last := r.servedInOrder(first.Fence(), callers[1:]...)
	equal(r, "the last fence", last, first.Fence()+2)
	equal(r, "the replica had it reserved", last <= reserved, true)
	r.ok(receive(r, unlocked))
}
