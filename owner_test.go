package reentrant_test

import (
	"context"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestANamedOwnerIsOneHolderEverywhere(t *testing.T) {
	contract(t, func(r *rig) {
		ctx := reentrant.WithOwner(r.ctx, "request")
		_, first := r.lock(ctx, r.client(), "a")
		waiter := r.queue(r.ctx, r.client(), r.client(), "a")
		_, second := r.lock(ctx, r.client(), "a", reentrant.Lease(100*shortLease), reentrant.MaxHold(shortLease))
		equal(r, "count", second.Count(), 2)
		equal(r, "fence", second.Fence(), first.Fence())
		holders := r.inspect(r.client(), "a").Holders
		equal(r, "holders", len(holders), 1)
		equal(r, "the lease is the outermost's", holders[0].TTL > 10*shortLease && holders[0].TTL < 20*shortLease, true)

		r.ok(first.Unlock())
		equal(r, "count in Redis", r.count("a", "request"), 1)
		r.ok(try(ctx, r.client(), "a"))
		r.ok(second.Unlock())
		r.granted(waiter)
	})
}

func TestAnOwnerReleasesWithoutAHold(t *testing.T) {
	contract(t, func(r *rig) {
		c, ctx := r.client(), reentrant.WithOwner(r.ctx, "request")
		outerCtx, _ := r.lock(ctx, c, "a")
		innerCtx, _ := r.lock(outerCtx, c, "a")
		r.ok(c.Unlock(ctx, "a"))
		r.says(context.Cause(innerCtx), "released")
		r.ok(outerCtx.Err())
		r.ok(c.Unlock(ctx, "a"))
		r.is(c.Unlock(ctx, "a"), reentrant.ErrNotHeld)
		equal(r, "key exists", r.exists("a"), false)
	})
}

func TestAReleaseElsewhereTakesTheNewestLevel(t *testing.T) {
	noticedBy := map[string]func(r *rig, c *reentrant.Client, innerCtx context.Context){
		"renewal": func(r *rig, _ *reentrant.Client, innerCtx context.Context) { r.ends(innerCtx, reentrant.ErrLost) },
		"re-entry": func(r *rig, c *reentrant.Client, innerCtx context.Context) {
			r.is(try(innerCtx, c, "a"), reentrant.ErrLost)
		},
		"release": func(*rig, *reentrant.Client, context.Context) {},
	}
	t.Parallel()
	for name, notice := range noticedBy {
		t.Run(name, func(t *testing.T) {
			contract(t, func(r *rig) {
				c, elsewhere := r.client(reentrant.WithLease(3*shortLease)), r.client()
				ctx := reentrant.WithOwner(r.ctx, "request")
				outerCtx, outer := r.lock(ctx, c, "a")
				innerCtx, inner := r.lock(outerCtx, c, "a")
				r.ok(elsewhere.Unlock(ctx, "a"))
				notice(r, c, innerCtx)
				r.is(inner.Unlock(), reentrant.ErrLost)
				r.ok(try(outerCtx, c, "a"))
				equal(r, "count", r.count("a", "request"), 1)

				r.ok(elsewhere.Unlock(ctx, "a"))
				_, successor := r.lock(ctx, elsewhere, "a")
				r.is(outer.Unlock(), reentrant.ErrLost) // the same owner, but another grant
				r.ok(successor.Unlock())
			})
		})
	}
}

func TestConcurrentReleasesByOwnerEachTakeOneLevel(t *testing.T) {
	contract(t, func(r *rig) {
		holder, ctx := r.client(), reentrant.WithOwner(r.ctx, "request")
		for _, releaser := range []*reentrant.Client{holder, r.client()} {
			for lockCtx, i := ctx, 0; i < 8; i++ {
				lockCtx, _ = r.lock(lockCtx, holder, "a")
			}
			var group errgroup.Group
			for range 8 {
				group.Go(func() error { return releaser.Unlock(ctx, "a") })
			}
			r.ok(group.Wait())
			equal(r, "key exists", r.exists("a"), false)
		}
	})
}

func TestAReleaseByOwnerLeavesDoItsLevel(t *testing.T) {
	contract(t, func(r *rig) {
		c, ctx := r.client(), reentrant.WithOwner(r.ctx, "request")
		r.lock(ctx, c, "a")
		r.ok(c.Do(ctx, "a", func(doCtx context.Context) error {
			r.ok(c.Unlock(ctx, "a"))
			return doCtx.Err()
		}))
		equal(r, "key exists", r.exists("a"), false)
		r.is(c.Do(ctx, "a", func(context.Context) error { return c.Unlock(ctx, "a") }), reentrant.ErrLost)
	})
}

func TestAReleaseByOwnerOfALostHoldSaysSo(t *testing.T) {
	contract(t, func(r *rig) {
		c, ctx := r.client(), reentrant.WithOwner(r.ctx, "request")
		lockCtx, _ := r.lock(ctx, c, "a", reentrant.MaxHold(shortLease))
		r.ends(lockCtx, reentrant.ErrLost)
		r.is(c.Unlock(ctx, "a"), reentrant.ErrLost)
		r.is(c.Unlock(ctx, "a"), reentrant.ErrNotHeld)
	})
}

// watchedContext says when somebody waits on it. Its Done is nil, so a derived ctx asks only once.
type watchedContext struct {
	context.Context
	asked chan struct{}
}

func (c watchedContext) Done() <-chan struct{} {
	c.asked <- struct{}{}
	return nil
}

func TestANamedOwnersQueuedWorkerDoesNotRushIn(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		lockCtx, parent := r.lock(reentrant.WithOwner(r.ctx, "request"), c, "a")
		r.granted(lockLater(context.WithoutCancel(lockCtx), c, "a"))
		ctx := watchedContext{context.WithoutCancel(lockCtx), make(chan struct{}, 100)}
		queued := lockLater(ctx, c, "a")
		receive(r, ctx.asked) // it has found the parent's level
		r.ok(parent.Unlock())
		r.is(receive(r, queued).err, reentrant.ErrNotHeld)
	})
}

func TestAnOwnersDeadEntriesGoInSeveralCalls(t *testing.T) {
	r := heavyRig(t)
	ctx, crashed := reentrant.WithOwner(r.ctx, "request"), r.client(reentrant.WithLease(shortLease))
	c, trips := r.counted(reentrant.WithLease(time.Hour))
	r.lock(r.ctx, c, "a", reentrant.Shared()) // keeps the key alive
	for range 300 {
		r.lock(ctx, crashed, "a", reentrant.Shared())
	}
	r.ok(crashed.Close())
	redistest.Eventually(r, "their leases have ended", func() bool { return len(r.inspect(c, "a").Holders) == 1 })

	trips.Store(0)
	_, h := r.lock(ctx, c, "a", reentrant.Shared())
	equal(r, "count", h.Count(), 1)
	equal(r, "several round trips", trips.Load() > 1, true)
}
