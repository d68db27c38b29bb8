package reentrant_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// nestedLock is format 2 as it was first released. Never change it to suit the script. ann is three deep.
var nestedLock = map[string]string{"": "2 5 1 old.a 77 15000 0", "ann": "3"}

func TestANestedLockInFormat2IsReadAndWritten(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		r.store("a", nestedLock)
		r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)
		ann := r.inspect(c, "a").Holders[0]
		equal(r, "holder", fmt.Sprintln(ann.Owner, ann.Count, ann.Fence), "ann 3 77\n")
		equal(r, "after a look", fmt.Sprint(r.stored("a")), fmt.Sprint(nestedLock))
		r.ok(c.Unlock(reentrant.WithOwner(r.ctx, "ann"), "a"))
		equal(r, "its entry in the list", r.stored("a")["\x00eold.a"], "T 0 77 2 5 1 15000,0,0,0 ann")

		ctx, h := r.lock(r.ctx, c, "b")
		r.lock(ctx, c, "b")
		got := r.stored("b")
		if len(got) != 2 || got[string(h.Owner())] != "2" || !regexp.MustCompile(`^2 \d+ 1 \S+\.\S+ F 15000 0$`).MatchString(got[""]) {
			r.Fatalf("Redis has %q", got)
		}
	})
}

func (r *rig) compactWithCount(h *reentrant.Hold, count int) {
	r.Helper()
	equal(r, "count", r.count("a", h.Owner()), count)
	equal(r, "fields", len(r.stored("a")), 2)
}

func TestNestingStaysCompactAndExactWhenRepliesAreLost(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied()
		ctx, outer := r.lock(r.ctx, c, "a")
		var levels []*reentrant.Hold
		for count := 2; count <= 3; count++ {
			trap := proxy.LoseReply("count")
			_, h := r.lock(ctx, c, "a")
			receive(r, trap.Sprung)
			equal(r, "Count", h.Count(), count)
			r.compactWithCount(outer, count)
			levels = append(levels, h)
		}
		r.is(try(r.ctx, r.client(), "a"), reentrant.ErrBusy)
		equal(r, "the count that Inspect shows", r.inspect(c, "a").Holders[0].Count, 3)
		for i, h := range levels {
			trap := proxy.LoseReply("count")
			r.ok(h.Unlock())
			receive(r, trap.Sprung)
			r.compactWithCount(outer, 2-i)
		}
		r.ok(outer.Unlock())
		equal(r, "the key exists", r.exists("a"), false)
	})
}

func TestALateCountIsIgnored(t *testing.T) {
	r := realRig(t)
	c, proxy := r.proxied()
	ctx, outer := r.lock(r.ctx, c, "a")
	late := proxy.HoldRequest("count")
	_, inner := r.lock(ctx, c, "a") // by the second attempt
	r.ok(inner.Unlock())

	r.ok(r.rdb.Do(r.ctx, "config", "set", "slowlog-log-slower-than", 0).Err())
	late.Release()
	redistest.Eventually(r, "the late count has run", func() bool {
		return strings.Contains(fmt.Sprint(r.rdb.SlowLogGet(r.ctx, -1).Val()), " count ")
	})
	r.compactWithCount(outer, 1)
}

func TestARenewalMakesUpForALostCount(t *testing.T) {
	contract(t, func(r *rig) {
		hook, renewed := renewals()
		c := r.client(hook, reentrant.WithLease(shortLease))
		ctx, outer := r.lock(r.ctx, c, "a")
		for count := 2; count <= 3; count++ { // from format 1, and from format 2
			header := r.rdb.HGet(r.ctx, "lock:a", "").Val()
			r.lock(ctx, c, "a")
			r.ok(r.rdb.HSet(r.ctx, "lock:a", "", header, string(outer.Owner()), count-1).Err())
			redistest.Eventually(r, "the count is right", func() bool { return r.count("a", outer.Owner()) == count })
			r.compactWithCount(outer, count)
		}
		r.awaitRenewals(renewed, 4)
		r.compactWithCount(outer, 3)
		r.ok(ctx.Err())
	})
}

func TestAWaiterJoinsANestedCompactLock(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		ctx, outer := r.lock(r.ctx, c, "a")
		_, inner := r.lock(ctx, c, "a")
		r.compactWithCount(outer, 2)
		waiter := r.rivalInLine()
		equal(r, "the count that Inspect shows", r.inspect(c, "a").Holders[0].Count, 2)
		_, third := r.lock(ctx, c, "a")
		for i, h := range []*reentrant.Hold{inner, outer, third} {
			equal(r, "count", r.count("a", outer.Owner()), 3-i)
			r.stillWaiting(waiter)
			r.ok(h.Unlock())
		}
		r.servedInOrder(outer.Fence(), waiter)
		r.leavesNothing(c)
	})
}

// A process of the first release may present the same owner, and must be able to read the lock.
func TestANamedOwnerNestsInFormat1(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client(reentrant.WithLease(shortLease))
		ctx, _ := r.lock(reentrant.WithOwner(r.ctx, "ann"), c, "a")
		header := r.rdb.HGet(r.ctx, "lock:a", "").Val()
		r.lock(ctx, c, "a")
		equal(r, "count", r.count("a", "ann"), 2)
		equal(r, "format", r.stored("a")[""][:3], "1+ ")

		// The same holds if the count is lost, and a renewal brings it.
		pipe := r.rdb.TxPipeline()
		pipe.Del(r.ctx, "lock:a")
		pipe.HSet(r.ctx, "lock:a", "", header, "ann", 1)
		pipe.PExpire(r.ctx, "lock:a", shortLease)
		_, err := pipe.Exec(r.ctx)
		r.ok(err)
		redistest.Eventually(r, "the count is right", func() bool { return r.count("a", "ann") == 2 })
		equal(r, "format", r.stored("a")[""][:3], "1+ ")
	})
}
