package reentrant_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/redistest"
)

func (r *rig) givesUp(caller partyCaller) {
	r.Helper()
	caller.cancel()
	r.is(receive(r, caller.result).err, context.Canceled)
}

func TestALeaderGivesUpBeforeItIsAnswered(t *testing.T) {
	t.Parallel()
	for late, detain := range map[string]func(*faultproxy.Proxy, string) *faultproxy.Trap{
		"request": (*faultproxy.Proxy).HoldRequest, "reply": (*faultproxy.Proxy).HoldReply,
	} {
		for _, busy := range []bool{false, true} {
			for turn, when := range []string{"in the first turn", "in the last turn", "after all"} {
				t.Run(fmt.Sprintf("busy=%t, the %s comes %s", busy, late, when), func(t *testing.T) {
					r := realRig(t)
					c, proxy := r.proxied(reentrant.WithLease(time.Hour))
					var blocker *reentrant.Hold
					if busy {
						_, blocker = r.lock(r.ctx, r.client(), "a")
					}
					trap := detain(proxy, "acquire")
					leader, _ := r.openPlace(c)
					receive(r, trap.Sprung)
					members := r.joinPlace(c, 2)
					if r.givesUp(leader); busy {
						r.awaitListening(c)
						r.ok(blocker.Unlock())
					}
					for i, member := range members {
						got := receive(r, member.result)
						if r.ok(got.err); i == turn {
							trap.Release()
						}
						equal(r, "the holder's fence", r.inspect(c, "a").Fence, got.hold.Fence())
						r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)
						r.stillWaiting(members[i+1:]...)
						r.fenceIsFromRedis(got.hold.Fence())
						r.ok(got.hold.Unlock())
					}
					if turn == len(members) {
						undoing := proxy.LoseReply("cancel")
						trap.Release()
						receive(r, undoing.Sprung)
					}
					r.leavesNothing(c)
				})
			}
		}
	}
}

func TestALeaderGivesUpInLine(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		blocker, callers := r.partyInLine(c, 4)
		rival := r.rivalInLine()
		r.awaitLine(c, "a", 5)
		line := r.inspect(c, "a").Waiters
		r.givesUp(callers[0])
		r.givesUp(callers[1])
		r.awaitLine(c, "a", 3)
		r.ok(blocker.Unlock())

		h := r.granted(callers[2].result)
		redistest.Eventually(r, "Redis names the holder", func() bool { return r.count("a", line[2].Owner) == 1 })
		r.is(try(reentrant.WithOwner(r.ctx, line[0].Owner), c, "a"), reentrant.ErrBusy)
		r.ok(h.Unlock())
		r.servedInOrder(h.Fence(), callers[3], rival)
		r.leavesNothing(c)
	})
}

func TestALeaderGivesUpOnAGrantThatItHasNotHeardOf(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied()
		proxy.HoldRequest("subscribe")
		blocker, callers := r.partyInLine(c, 3)
		rival := r.rivalInLine()
		poll := proxy.HoldRequest("acquire")
		receive(r, poll.Sprung)
		r.ok(blocker.Unlock())
		r.givesUp(callers[0])
		poll.Release()
		r.servedInOrder(blocker.Fence(), callers[1], callers[2], rival)
		r.leavesNothing(c)
	})
}

func TestMembersGiveUp(t *testing.T) {
	contract(t, func(r *rig) {
		c, observer := r.client(), r.client()
		blocker, callers := r.partyInLine(c, 5)
		r.givesUp(callers[1])
		r.awaitLine(observer, "a", 4)
		r.ok(blocker.Unlock())
		first := r.granted(callers[0].result)
		r.givesUp(callers[2])
		r.awaitLine(observer, "a", 2)
		r.ok(first.Unlock())
		second := r.granted(callers[3].result)
		r.givesUp(callers[4])
		r.awaitLine(observer, "a", 0)
		r.ok(second.Unlock())
		equal(r, "the key exists", r.exists("a"), false)
		r.leavesNothing(c)
	})
}

func TestAWholePartyGivesUp(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		blocker, callers := r.partyInLine(c, 5)
		cancelled := []partyCaller{callers[0], callers[2], callers[1], callers[4], callers[3]}
		for _, caller := range cancelled {
			caller.cancel()
		}
		for _, caller := range cancelled {
			r.is(receive(r, caller.result).err, context.Canceled)
		}
		redistest.Eventually(r, "the place has gone", func() bool { return r.listEntries() == 1 })
		r.ok(blocker.Unlock())
		r.leavesNothing(c)
	})
}

func TestEachOfAPartyHasItsOwnMaxWait(t *testing.T) {
	r := realRig(t)
	c := r.client()
	_, blocker := r.lock(r.ctx, r.client(), "a")
	leader, _ := r.openPlace(c, reentrant.MaxWait(shortLease))
	r.awaitWaits(c, 1)
	patient := r.joinPlace(c, 2)
	r.is(c.Do(r.ctx, "a", nothing, reentrant.MaxWait(20*time.Millisecond)), reentrant.ErrBusy)
	rival := r.rivalInLine()
	r.is(receive(r, leader.result).err, reentrant.ErrBusy)
	r.ok(blocker.Unlock())
	r.servedInOrder(blocker.Fence(), patient[0], patient[1], rival)
	r.leavesNothing(c)
}

func TestCloseEndsAPartyInLine(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		_, callers := r.partyInLine(c, 4)
		r.ok(c.Close())
		for _, caller := range callers {
			r.is(receive(r, caller.result).err, reentrant.ErrClosed)
		}
		equal(r, "entries", r.listEntries(), 1)
	})
}

func TestCloseEndsAPartyInside(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		second, rest := r.partyInside(c, 4)
		r.ok(c.Close())
		r.ends(second.ctx, reentrant.ErrClosed)
		for _, caller := range rest {
			r.is(receive(r, caller.result).err, reentrant.ErrClosed)
		}
		r.is(try(r.ctx, r.client(), "a"), reentrant.ErrBusy)
		r.ok(second.hold.Unlock())
		equal(r, "the key exists", r.exists("a"), false)
	})
}

func TestAGrantThatMeetsCloseIsNotPassedOn(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		blocker, callers := r.partyInLine(c, 3)
		reentrant.StopWatchdog(c)
		r.ok(blocker.Unlock())
		for _, caller := range callers {
			r.is(receive(r, caller.result).err, reentrant.ErrClosed)
		}
		r.awaitGone("a")
	})
}

// A check from a shared place stores the count. Halfway through Unlock that is 0, which would keep the
// lock closed for a lease with no holder.
func TestAHoldIsNotCheckedHalfwayThroughItsUnlock(t *testing.T) {
	contract(t, func(r *rig) {
		c, other := r.client(), r.client()
		_, first := r.lock(r.ctx, other, "a")
		waiter := lockLater(r.ctx, c, "a")
		r.awaitLine(other, "a", 1)
		r.ok(first.Unlock())
		got := receive(r, waiter)
		r.ok(got.err)

		thaw, unlocked := reentrant.FreezeTable(c), make(chan error, 1)
		go func() { unlocked <- got.hold.Unlock() }()
		receive(r, got.ctx.Done())
		reentrant.CheckFrozen(r.ctx, c)
		thaw()
		r.ok(receive(r, unlocked))
		r.ok(try(r.ctx, other, "a"))
	})
}
