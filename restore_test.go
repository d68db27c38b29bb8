package reentrant_test

import (
	"context"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
)

// eachLoss runs test for each way in which Redis can forget a lock. forget does that to the lock "a".
func eachLoss(t *testing.T, test func(r *rig, forget func())) {
	t.Parallel()
	t.Run("restart", func(t *testing.T) {
		r := realRig(t)
		test(r, func() { r.ok(r.server.Restart()) })
	})
	t.Run("snapshot", func(t *testing.T) {
		r := realRig(t)
		_, old := r.lock(r.ctx, r.client(shortRecovery), "a")
		r.ok(r.rdb.Save(r.ctx).Err())
		r.ok(old.Unlock())
		test(r, func() { r.ok(r.server.Restart()) })
	})
	t.Run("eviction", func(t *testing.T) {
		r := realRig(t, evicting("volatile-lru")...)
		test(r, func() { r.evict("a") })
	})
}

func TestReadersAreRestored(t *testing.T) {
	eachLoss(t, func(r *rig, forget func()) {
		c := r.client(shortRecovery)
		firstCtx, first := r.lock(r.ctx, c, "a", reentrant.Shared())
		secondCtx, second := r.lock(r.ctx, r.client(shortRecovery), "a", reentrant.Shared())
		forget()
		r.keptOut(c, "a")
		r.awaitCount("a", first.Owner(), 1)
		r.awaitCount("a", second.Owner(), 1)
		r.ok(try(r.ctx, c, "a", reentrant.Shared()))
		r.ok(context.Cause(firstCtx))
		r.ok(first.Unlock())
		r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)
		r.ok(context.Cause(secondCtx))
		r.ok(second.Unlock())
		r.ok(try(r.ctx, c, "a"))
	})
}

func TestPermitsAreRestored(t *testing.T) {
	eachLoss(t, func(r *rig, forget func()) {
		c, two := r.client(shortRecovery), reentrant.Limit(2)
		_, first := r.lock(r.ctx, c, "a", two)
		_, second := r.lock(r.ctx, r.client(shortRecovery), "a", two)
		forget()
		r.keptOut(c, "a", two)
		r.ok(first.Unlock())
		r.lock(r.ctx, c, "a", two, reentrant.MaxWait(0))
		r.is(try(r.ctx, c, "a", two), reentrant.ErrBusy)
		r.ok(second.Unlock())
	})
}

func TestANestedCountIsRestored(t *testing.T) {
	eachLoss(t, func(r *rig, forget func()) {
		c := r.client(shortRecovery)
		outerCtx, outer := r.lock(r.ctx, c, "a")
		middleCtx, middle := r.lock(outerCtx, c, "a")
		forget()
		_, inner := r.lock(middleCtx, c, "a") // a holder does not wait for the recovery
		equal(r, "count", r.count("a", outer.Owner()), 3)
		equal(r, "fence", r.inspect(c, "a").Fence, outer.Fence())
		r.ok(inner.Unlock())
		r.ok(middle.Unlock())
		equal(r, "count", r.count("a", outer.Owner()), 1)
		r.ok(outer.Unlock())
		r.ok(c.Do(r.ctx, "a", nothing, reentrant.MaxWait(10*time.Second)))
	})
}

func TestAnOwnerInTwoProcessesIsRestored(t *testing.T) {
	eachLoss(t, func(r *rig, forget func()) {
		c, ctx := r.client(shortRecovery), reentrant.WithOwner(r.ctx, "owner")
		_, here := r.lock(ctx, c, "a")
		_, there := r.lock(ctx, r.client(shortRecovery), "a")
		forget()
		r.awaitCount("a", "owner", 2)
		equal(r, "holders", len(r.inspect(c, "a").Holders), 1)
		r.ok(here.Unlock())
		r.keptOut(c, "a")
		r.ok(there.Unlock())
		r.ok(try(r.ctx, c, "a"))
	})
}

func TestMaxHoldStillCountsFromTheGrantAfterARestore(t *testing.T) {
	eachLoss(t, func(r *rig, forget func()) {
		const maxHold = 5 * time.Second
		c := r.client(shortRecovery)
		lockCtx, h := r.lock(r.ctx, c, "a", reentrant.MaxHold(maxHold))
		ends := r.rdb.Time(r.ctx).Val().Add(maxHold)
		forget()
		r.awaitCount("a", h.Owner(), 1)
		expires := r.rdb.Time(r.ctx).Val().Add(r.rdb.PTTL(r.ctx, "lock:a").Val())
		equal(r, "the key ends with MaxHold", expires.Sub(ends) < 10*time.Millisecond, true)
		r.takesOver(lockCtx, c, "a")
	})
}

func TestMinHoldIsRestored(t *testing.T) {
	eachLoss(t, func(r *rig, forget func()) {
		c := r.client(shortRecovery)
		_, h := r.lock(r.ctx, c, "a", reentrant.MinHold(time.Hour))
		forget()
		r.awaitCount("a", h.Owner(), 1)
		r.ok(h.Unlock())
		r.keptOut(c, "a")
		equal(r, "it stays closed", r.inspect(c, "a").TTL > 59*time.Minute, true)
	})
}

func TestMinHoldCountsWhenAnEvictedLockIsReleasedAtOnce(t *testing.T) {
	r := realRig(t, evicting("volatile-lru")...)
	c := r.client()
	_, h := r.lock(r.ctx, c, "a", reentrant.MinHold(time.Hour), reentrant.Lease(2*time.Hour))
	r.evict("a")
	r.ok(h.Unlock())
	r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)
}
