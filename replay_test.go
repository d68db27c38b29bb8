package reentrant_test

import (
	"cmp"
	"context"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestLostRepliesCountOnce(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied()
		ctx := reentrant.WithOwner(r.ctx, "request")
		losing := func(verb string, wantCount int, call func()) {
			r.Helper()
			trap := proxy.LoseReply(verb)
			call()
			receive(r, trap.Sprung)
			equal(r, "count", r.count("a", "request"), wantCount)
		}
		var outerCtx context.Context
		var outer, inner *reentrant.Hold
		losing("acquire", 1, func() { outerCtx, outer = r.lock(ctx, c, "a") })
		losing("count", 2, func() { _, inner = r.lock(outerCtx, c, "a") })
		losing("count", 1, func() { r.ok(inner.Unlock()) })
		losing("acquire", 2, func() { _, inner = r.lock(ctx, c, "a") })
		losing("release", 1, func() { r.ok(inner.Unlock()) })
		losing("release", 0, func() { r.ok(outer.Unlock()) })

		elsewhere := r.client()
		outerCtx, _ = r.lock(ctx, elsewhere, "a")
		r.lock(outerCtx, elsewhere, "a")
		losing("drop", 1, func() { r.ok(c.Unlock(ctx, "a")) })
	})
}

func TestARepeatedRemovalSparesTheNextHolder(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied()
		for _, verb := range []string{"release", "force"} {
			_, first := r.lock(r.ctx, c, verb+"d")
			waiter := r.queue(r.ctx, r.client(), c, verb+"d")
			trap := proxy.LoseReply("\n" + verb + "\r")
			if verb == "release" {
				r.ok(first.Unlock())
			} else {
				r.ok(c.ForceUnlock(r.ctx, verb+"d"))
			}
			receive(r, trap.Sprung)
			r.ok(r.granted(waiter).Unlock())
		}
	})
}

func TestACancelledAcquisitionIsUndone(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied(reentrant.WithLease(time.Hour))
		interrupt := func(ctx context.Context, sprung <-chan struct{}) {
			ctx, cancel := context.WithCancel(ctx)
			result := lockLater(ctx, c, "a", reentrant.MinHold(time.Hour))
			receive(r, sprung)
			cancel()
			r.is(receive(r, result).err, context.Canceled)
		}

		interrupt(r.ctx, proxy.HoldReply("acquire").Sprung)
		r.awaitGone("a")

		// The request reaches Redis only after its undoing has.
		trap := proxy.HoldRequest("acquire")
		interrupt(r.ctx, trap.Sprung)
		r.ok(try(r.ctx, c, "a"))
		fence := r.rdb.Get(r.ctx, "lock:reentrant.fence").Val()
		trap.Release()
		redistest.Eventually(r, "the request has run", func() bool { return r.rdb.Get(r.ctx, "lock:reentrant.fence").Val() != fence })
		r.awaitGone("a")

		lockCtx, h := r.lock(r.ctx, c, "a")
		interrupt(lockCtx, proxy.HoldReply("count").Sprung)
		redistest.Eventually(r, "the re-entry is undone", func() bool { return r.count("a", h.Owner()) == 1 })
		r.ok(h.Unlock())
	})
}

func TestASilentConnectionIsReplaced(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied()
		proxy.HoldReply("acquire")
		_, h := r.lock(r.ctx, c, "a")
		equal(r, "count", r.count("a", h.Owner()), 1)
		proxy.HoldReply("release")
		r.ok(h.Unlock())
		proxy.Refuse()
	})
}

func TestScriptFlushUnderLoad(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		var workers errgroup.Group
		for i := range 8 {
			workers.Go(func() (err error) {
				for round := 0; round < 10 && err == nil; round++ {
					err = c.Do(r.ctx, fmt.Sprint(i), func(ctx context.Context) error {
						if err := r.rdb.ScriptFlush(ctx).Err(); err != nil {
							return err
						}
						_, h, err := c.Lock(ctx, fmt.Sprint(i))
						if err == nil && h.Count() != 2 {
							return fmt.Errorf("count %d, want 2", h.Count())
						}
						return cmp.Or(err, h.Unlock())
					})
				}
				return err
			})
		}
		r.ok(workers.Wait())
		equal(r, "keys", r.lockKeys(), 0)
	})
}

func TestALateReplyDoesNotUndoAHoldThatIsBeingReleased(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied()
		late := proxy.HoldReply("acquire")
		_, h := r.lock(r.ctx, c, "a", reentrant.MinHold(10*time.Second)) // by the second attempt
		release, unlocked := proxy.HoldRequest("release"), make(chan error)
		go func() { unlocked <- h.Unlock() }()
		receive(r, release.Sprung)
		undoing := proxy.LoseReply("cancel")
		late.Release()
		receive(r, undoing.Sprung)
		release.Release()
		r.ok(receive(r, unlocked))
		r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)
	})
}
