package reentrant_test

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/hold"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestAPartyPassesTheLockOnInOrderWithoutRedis(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied()
		second, rest := r.partyInside(c, 6)
		equal(r, "entries", r.listEntries(), 1)
		rival := r.rivalInLine()

		proxy.BlackHole()
		r.ok(second.hold.Unlock())
		fence := r.servedInOrder(second.hold.Fence(), rest[:3]...)
		proxy.Heal()
		r.servedInOrder(fence, rest[3], rival)
		r.leavesNothing(c)
	})
}

func TestCallersThatComeTogetherShareAPlace(t *testing.T) {
	r := realRig(t)
	c := r.client()
	_, blocker := r.lock(r.ctx, r.client(), "a")
	const callers = 2 * protocol.PartySize
	var fences []int64 // the lock guards it
	var workers errgroup.Group
	for range callers {
		workers.Go(func() error {
			return c.Do(r.ctx, "a", func(ctx context.Context) error {
				fence, err := c.Fence(ctx, "a")
				fences = append(fences, fence)
				return err
			})
		})
	}
	r.awaitLine(c, "a", callers)
	if places := r.listEntries() - 1; places < 2 || places > callers/4 {
		r.Fatalf("%d callers have %d places", callers, places)
	}
	r.ok(blocker.Unlock())
	r.ok(workers.Wait())
	equal(r, "fences rise", slices.IsSorted(fences) && len(slices.Compact(fences)) == callers, true)
}

func TestALaterCallerDoesNotShareAPlace(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		_, blocker := r.lock(r.ctx, r.client(), "a")
		first, rival := r.joinPlace(c, 1)[0], r.rivalInLine()
		time.Sleep(hold.ShareWindow)
		later := r.joinPlace(c, 1)[0]
		equal(r, "entries", r.listEntries(), 4)
		r.ok(blocker.Unlock())
		r.servedInOrder(blocker.Fence(), first, rival, later)
	})
}

func TestNobodyJoinsAPlaceThatHasBeenGranted(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		second, rest := r.partyInside(c, 3)
		rival, later := r.rivalInLine(), r.joinPlace(c, 1)[0]
		r.ok(second.hold.Unlock())
		r.servedInOrder(second.hold.Fence(), rest[0], rival, later)
	})
}

func TestOnlyPlainCallersShareAPlace(t *testing.T) {
	r := realRig(t)
	c := r.client()
	_, blocker := r.lock(r.ctx, r.client(), "a")
	leader, _ := r.openPlace(c)
	r.awaitWaits(c, 1)
	ownPlace := func(ctx context.Context, what string, opts ...reentrant.LockOption) {
		ctx, cancel := context.WithCancel(ctx)
		result := lockLater(ctx, c, "a", opts...)
		r.awaitWaits(c, 2)
		equal(r, "entries with "+what, r.listEntries(), 3)
		cancel()
		r.is(receive(r, result).err, context.Canceled)
		redistest.Eventually(r, "it has left", func() bool { return r.listEntries() == 2 })
	}
	ownPlace(reentrant.WithOwner(r.ctx, "ann"), "an owner")
	for what, option := range map[string]reentrant.LockOption{
		"Shared": reentrant.Shared(), "Limit": reentrant.Limit(2), "Lease": reentrant.Lease(time.Minute), "Label": reentrant.Label("l"),
		"MaxHold": reentrant.MaxHold(time.Hour), "MinHold": reentrant.MinHold(time.Second), "Grace": reentrant.Grace(time.Second),
	} {
		ownPlace(r.ctx, what, option)
	}
	patient := r.startCaller(c, reentrant.MaxWait(time.Hour))
	r.awaitWaits(c, 2)
	equal(r, "entries with MaxWait", r.listEntries(), 2)
	r.ok(blocker.Unlock())
	r.servedInOrder(blocker.Fence(), leader, patient)
}

func TestInspectListsAPartyAndNamesEachHolder(t *testing.T) {
	contract(t, func(r *rig) {
		c, observer := r.client(), r.client()
		blocker, callers := r.partyInLine(c, 4)
		r.awaitLine(observer, "a", 4)
		line := r.inspect(observer, "a").Waiters
		r.ok(blocker.Unlock())
		for i, caller := range callers {
			h := r.granted(caller.result)
			if i%2 == 0 { // others learn it soon, and this client's Inspect at once
				redistest.Eventually(r, "Redis names the holder", func() bool { return r.count("a", line[i].Owner) == 1 })
			}
			state := r.inspect(c, "a")
			equal(r, "holders", len(state.Holders), 1)
			equal(r, "owner", state.Holders[0].Owner, line[i].Owner)
			equal(r, "fence", state.Fence, h.Fence())
			equal(r, "waiters", len(state.Waiters), 3-i)
			equal(r, "the holder is listed as a waiter", slices.ContainsFunc(state.Waiters, func(w reentrant.Waiter) bool {
				return w.Owner == line[i].Owner
			}), false)
			r.ok(h.Unlock())
		}
		r.leavesNothing(c)
	})
}

func TestAPartysHolderNestsWithAnExactCount(t *testing.T) {
	contract(t, func(r *rig) {
		c, observer := r.client(), r.client()
		second, rest := r.partyInside(c, 3)
		_, inner := r.lock(second.ctx, c, "a")
		holder := r.inspect(observer, "a").Holders[0]
		equal(r, "fence", holder.Fence, second.hold.Fence())
		equal(r, "count", holder.Count, 2)
		// An owner that was only read from Redis must not get in, since the lock will be passed on.
		r.is(try(reentrant.WithOwner(r.ctx, holder.Owner), observer, "a"), reentrant.ErrBusy)

		r.ok(second.hold.Unlock())
		equal(r, "count", r.count("a", holder.Owner), 1)
		r.stillWaiting(rest...)
		r.ok(inner.Unlock())
		equal(r, "the next fence", r.servedInOrder(holder.Fence, rest...), holder.Fence+1)
		r.leavesNothing(c)
	})
}

func TestAPartysHolderCanBeFollowedUntilItHasLeft(t *testing.T) {
	r := realRig(t)
	c, callee := r.client(), r.client()
	for name, follow := range map[string]func(locked) context.Context{
		"Owner": func(l locked) context.Context { return reentrant.WithOwner(r.ctx, l.hold.Owner()) },
		"OwnerFrom": func(l locked) context.Context {
			owner, _ := reentrant.OwnerFrom(l.ctx)
			return reentrant.WithOwner(r.ctx, owner)
		},
		"Token": func(l locked) context.Context {
			token, err := c.Token(l.ctx)
			r.ok(err)
			ctx, err := callee.WithToken(r.ctx, token)
			r.ok(err)
			return ctx
		},
	} {
		second, rest := r.partyInside(c, 4)
		rival := r.rivalInLine()
		ctx := follow(second)
		_, inside, err := callee.TryLock(ctx, "a")
		r.ok(err)
		equal(r, "the fence by "+name, inside.Fence(), second.hold.Fence())
		equal(r, "the count by "+name, inside.Count(), 2)

		r.ok(second.hold.Unlock())
		equal(r, "the holder's fence", r.inspect(c, "a").Fence, inside.Fence())
		r.stillWaiting(rest...)
		r.ok(inside.Unlock())
		third := r.granted(rest[0].result)
		refusal := reentrant.ErrBusy
		if name == "Token" {
			refusal = reentrant.ErrLost
		}
		r.is(try(ctx, callee, "a"), refusal)
		r.ok(third.Unlock())
		r.servedInOrder(third.Fence(), rest[1], rival)
		r.leavesNothing(c)
	}
}

func TestAnOwnerThatIsAskedForTooLateLetsNobodyIn(t *testing.T) {
	r := heavyRig(t) // alone, because it reads every goroutine's stack
	c, callee := r.client(), r.client()
	second, rest := r.partyInside(c, 4)
	awaitInside := func(function string) {
		redistest.Eventually(r, "a goroutine waits in "+function, func() bool {
			stacks := make([]byte, 1<<20)
			return strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), function)
		})
	}
	thaw, unlocked, owner := reentrant.FreezeTable(c), make(chan error, 1), make(chan reentrant.Owner, 1)
	go func() { unlocked <- second.hold.Unlock() }()
	awaitInside("(*table).pass(")
	go func() { owner <- second.hold.Owner() }()
	awaitInside("(*table).split(")
	thaw()

	r.ok(receive(r, unlocked))
	third := r.granted(rest[0].result)
	ctx := reentrant.WithOwner(r.ctx, receive(r, owner))
	r.is(try(ctx, callee, "a"), reentrant.ErrBusy)
	r.is(callee.Unlock(ctx, "a"), reentrant.ErrNotHeld)
	r.ok(third.Unlock())
	r.servedInOrder(third.Fence(), rest[1])
}

func TestAPanicInAPartyCostsTheOthersNothing(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		_, blocker := r.lock(r.ctx, r.client(), "a")
		leader, _ := r.openPlace(c)
		r.awaitWaits(c, 1)
		recovered := make(chan any, 1)
		go func() {
			defer func() { recovered <- recover() }()
			_ = c.Do(r.ctx, "a", func(context.Context) error { panic("boom") })
		}()
		r.awaitWaits(c, 2)
		last := r.joinPlace(c, 1)[0]
		r.ok(blocker.Unlock())

		first := receive(r, leader.result)
		r.ok(first.err)
		leader.cancel()
		r.ends(first.ctx, context.Canceled)
		r.ok(first.hold.Unlock())
		equal(r, "panic", receive(r, recovered), any("boom"))
		equal(r, "the last fence", r.servedInOrder(0, last), first.hold.Fence()+2)
		r.leavesNothing(c)
	})
}

func TestAPartyOutlastsItsLease(t *testing.T) {
	r := realRig(t)
	c := r.client(reentrant.WithLease(shortLease))
	_, blocker := r.lock(r.ctx, r.client(), "a")
	leader, _ := r.openPlace(c)
	const members = protocol.PartySize - 1
	var served atomic.Int64
	var workers errgroup.Group
	for range members {
		workers.Go(func() error {
			return c.Do(r.ctx, "a", func(ctx context.Context) error {
				time.Sleep(shortLease / 100) // over before any timer that began with it
				served.Add(1)
				return ctx.Err()
			})
		})
	}
	r.awaitWaits(c, 1+members)
	rival := r.rivalInLine()
	r.ok(blocker.Unlock())
	fence := r.servedInOrder(blocker.Fence(), leader)
	r.servedInOrder(fence+members, rival)
	equal(r, "served before the rival", served.Load(), members)
	r.ok(workers.Wait())
}

func TestTheLastOfAPartyIsRenewed(t *testing.T) {
	r := realRig(t)
	hook, renewed := renewals()
	c := r.client(hook, reentrant.WithLease(shortLease))
	last, _ := r.partyInside(c, 2)
	r.awaitRenewals(renewed, 5)
	r.ok(last.ctx.Err())
	r.ok(last.hold.Unlock())
}

func TestAFreeLockServesAPartyInOrder(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied()
		reply := proxy.HoldReply("acquire")
		leader, _ := r.openPlace(c)
		receive(r, reply.Sprung)
		members := r.joinPlace(c, 3)
		reply.Release()
		fence := r.servedInOrder(r.servedInOrder(0, leader), members...)
		r.fenceIsFromRedis(fence)
		r.leavesNothing(c)
	})
}

func (r *rig) fenceIsFromRedis(fence int64) {
	r.Helper()
	last, err := r.rdb.Get(r.ctx, "lock:reentrant.fence").Int64()
	r.ok(err)
	equal(r, "Redis has given out the fence", fence <= last, true)
}

func TestAPartyKeepsItsTurnWhenFencesAreAheadOfTheClock(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		ahead := time.Now().Add(time.Hour).UnixMicro()
		r.ok(r.rdb.Set(r.ctx, "lock:reentrant.fence", ahead, 0).Err())
		_, blocker := r.lock(r.ctx, r.client(), "a")
		leader, _ := r.openPlace(c)
		var workers errgroup.Group
		for range 8 {
			workers.Go(func() error { return c.Do(r.ctx, "a", nothing) })
		}
		r.awaitWaits(c, 9)
		rival := r.rivalInLine()
		r.ok(blocker.Unlock())
		fence := r.servedInOrder(ahead, leader)
		equal(r, "the rival's fence", r.servedInOrder(fence, rival), fence+9) // none were reserved, and it came last
		r.ok(workers.Wait())
		r.leavesNothing(c)
	})
}

func TestAPartyIsHandedTheLockByTheFirstRelease(t *testing.T) {
	r := realRig(t)
	c := r.client()
	blocker, callers := r.partyInLine(c, 3)
	r.awaitListening(c)
	id := strings.Fields(r.rdb.HGet(r.ctx, "lock:a", "").Val())[7]
	owner := string(r.inspect(c, "a").Waiters[0].Owner)

	// What that script does: one fence, an entry that is open to its owner, and a notice without a '+'.
	fence := blocker.Fence() + 1
	r.ok(redis.NewScript(`
		local key, id, owner, fence = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
		local ends, seq = redis.call('HGET', key, '\0e' .. id):match('^(%d+) %d+ 0 0 (%d+)')
		redis.call('DEL', key)
		redis.call('HSET', key, '', table.concat({ '1+ 1 0', ends, ends, 0, id, '', id, '' }, ' '), owner, 1, '\0o' .. owner, id,
			'\0e' .. id, table.concat({ ends, fence:sub(1, -4), fence, 1, seq, '0 15000,0,0,0', owner }, ' '))
		redis.call('PEXPIREAT', key, ends)
		redis.call('SET', KEYS[2], fence)
		return redis.call('PUBLISH', 'reentrant:' .. id:match('^[^.]*'), table.concat({ id, seq, 1, id, fence, '15000 0' }, ' '))
	`).Run(r.ctx, r.rdb, []string{"lock:a", "lock:reentrant.fence"}, id, owner, fence).Err())

	equal(r, "the first fence", r.servedInOrder(0, callers[0]), fence)
	r.fenceIsFromRedis(r.servedInOrder(fence, callers[1:]...))
	r.leavesNothing(c)
}
