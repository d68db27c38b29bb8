package reentrant_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
)

func TestCountInRedisFollowsNesting(t *testing.T) {
	contract(t, func(r *rig) {
		c, ctx := r.client(), r.ctx
		var holds []*reentrant.Hold
		for depth := 1; depth <= 3; depth++ {
			var h *reentrant.Hold
			ctx, h = r.lock(ctx, c, "a")
			holds = append(holds, h)
			equal(r, "Count", h.Count(), depth)
			equal(r, "count in Redis", r.count("a", h.Owner()), depth)
			equal(r, "fence", h.Fence(), holds[0].Fence())
			equal(r, "has a TTL", r.rdb.PTTL(r.ctx, "lock:a").Val() > 0, true)
		}
		for depth := 2; depth >= 0; depth-- {
			r.ok(holds[depth].Unlock())
			equal(r, "count in Redis", r.count("a", holds[0].Owner()), depth)
		}
		equal(r, "key exists", r.exists("a"), false)
	})
}

func TestOnlyTheCtxThatCarriesTheHoldReenters(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		lockCtx, h := r.lock(r.ctx, c, "a")
		r.lock(r.ctx, c, "b")
		r.ok(try(context.WithoutCancel(lockCtx), c, "a"))
		r.ok(try(h.Context(), c, "a"))
		r.ok(c.Do(lockCtx, "c", func(ctx context.Context) error { return try(ctx, c, "a") }))

		r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)
		r.is(try(lockCtx, c, "b"), reentrant.ErrBusy)
		r.is(try(lockCtx, r.client(), "a"), reentrant.ErrBusy)
		r.is(try(reentrant.Detach(lockCtx), c, "a"), reentrant.ErrBusy)
		r.is(try(reentrant.WithOwner(lockCtx, "other"), c, "a"), reentrant.ErrBusy)
	})
}

func TestOwnersAreFresh(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		ctxA, a := r.lock(r.ctx, c, "a")
		ctxB, b := r.lock(ctxA, c, "b")
		equal(r, "same owner", a.Owner() == b.Owner(), false)
		equal(r, "token form", regexp.MustCompile(`^.+_\d+-\d+_[0-9a-f-]{36}$`).MatchString(string(a.Owner())), true)
		owner, _ := reentrant.OwnerFrom(ctxB)
		equal(r, "OwnerFrom", owner, b.Owner())

		detached := reentrant.Detach(ctxB)
		r.ok(a.Unlock())
		_, has := reentrant.OwnerFrom(detached)
		equal(r, "a detached ctx has an owner", has, false)
		r.ok(detached.Err())
	})
}

func TestWorkersUnderOneHoldTakeTurns(t *testing.T) {
	contract(t, func(r *rig) {
		for _, c := range []*reentrant.Client{r.client(), r.client(reentrant.WithLocalReentry())} {
			for _, ctx := range []context.Context{r.ctx, reentrant.WithOwner(r.ctx, "request")} {
				var s section
				r.ok(c.Do(ctx, "a", func(ctx context.Context) error {
					workers, ctx := errgroup.WithContext(ctx)
					for range 10 {
						workers.Go(func() error {
							return c.Do(ctx, "a", func(ctx context.Context) (err error) {
								s.visit(func() { err = errors.Join(r.rdb.Ping(ctx).Err(), c.Do(ctx, "a", nothing)) })
								return err
							})
						})
					}
					return workers.Wait()
				}))
				equal(r, "most inside", s.most.Load(), 1)
			}
		}
	})
}

func TestATurnGoesToTheTopLevelsCtxOrGoroutine(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		outerCtx, _ := r.lock(r.ctx, c, "a")
		innerCtx, inner := r.lock(outerCtx, c, "a")
		r.ok(try(outerCtx, c, "a")) // this goroutine took the top level

		r.is(receive(r, lockLater(outerCtx, c, "a", reentrant.MaxWait(0))).err, reentrant.ErrBusy)
		r.is(receive(r, lockLater(outerCtx, c, "a", reentrant.MaxWait(10*time.Millisecond))).err, reentrant.ErrBusy)
		brief, cancel := context.WithTimeout(outerCtx, 10*time.Millisecond)
		defer cancel()
		r.is(receive(r, lockLater(brief, c, "a")).err, context.DeadlineExceeded)

		worker := r.granted(lockLater(innerCtx, c, "a"))
		r.is(try(outerCtx, c, "a"), reentrant.ErrBusy)
		time.AfterFunc(10*time.Millisecond, func() { _ = worker.Unlock() })
		r.ok(c.Do(outerCtx, "a", nothing)) // the top is this goroutine's again

		waiting := lockLater(outerCtx, c, "a")
		r.ok(inner.Unlock())
		equal(r, "count", r.granted(waiting).Count(), 2)
	})
}

func TestLocalReentryMakesNoRoundTrip(t *testing.T) {
	contract(t, func(r *rig) {
		c, trips := r.counted(reentrant.WithLocalReentry())
		lockCtx, outer := r.lock(r.ctx, c, "a")
		_, inner := r.lock(lockCtx, c, "a")
		equal(r, "Count", inner.Count(), 2)
		equal(r, "count in Redis", r.count("a", outer.Owner()), 1)
		r.ok(outer.Unlock())
		equal(r, "key exists", r.exists("a"), true)
		r.ok(inner.Unlock())
		equal(r, "round trips", trips.Load(), 2)

		namedCtx, _ := r.lock(reentrant.WithOwner(r.ctx, "request"), c, "a")
		r.lock(namedCtx, c, "a")
		equal(r, "a named owner's count", r.count("a", "request"), 2)
	})
}

func TestLoneLockAndUnlockAreTwoRoundTrips(t *testing.T) {
	contract(t, func(r *rig) {
		c, trips := r.counted()
		r.ok(c.Do(r.ctx, "a", nothing))
		equal(r, "round trips", trips.Load(), 2)
	})
}

func TestConcurrentCallersShareCalls(t *testing.T) {
	contract(t, func(r *rig) {
		c, trips := r.counted()
		const callers = 500
		var group errgroup.Group
		for i := range callers {
			group.Go(func() error { return c.Do(r.ctx, fmt.Sprint(i), nothing) })
		}
		r.ok(group.Wait())
		equal(r, "fewer calls than operations", trips.Load() < 2*callers, true)
	})
}

func TestLevelsGoInAnyOrder(t *testing.T) {
	contract(t, func(r *rig) {
		hook, renewed := renewals()
		c := r.client(reentrant.WithLease(shortLease), hook)
		outerCtx, outer := r.lock(r.ctx, c, "a")
		_, inner := r.lock(outerCtx, c, "a")
		r.ok(outer.Unlock())
		r.says(context.Cause(outerCtx), "released")

		r.awaitRenewals(renewed, 4)
		r.ok(inner.Context().Err())
		r.is(try(context.WithoutCancel(outerCtx), c, "a"), reentrant.ErrBusy)
		r.is(c.Unlock(outerCtx, "a"), reentrant.ErrNotHeld)
		equal(r, "count", r.count("a", inner.Owner()), 1)
		r.ok(inner.Unlock())
		equal(r, "key exists", r.exists("a"), false)
	})
}

func TestOnlyTheHolderReleases(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		outerCtx, outer := r.lock(r.ctx, c, "a")
		innerCtx, inner := r.lock(outerCtx, c, "a")
		r.is(c.Unlock(r.ctx, "a"), reentrant.ErrNotHeld)
		r.is(c.Unlock(outerCtx, "b"), reentrant.ErrNotHeld)
		r.is(c.Unlock(reentrant.WithOwner(r.ctx, "other"), "a"), reentrant.ErrNotHeld)
		r.is(r.client().Unlock(outerCtx, "a"), reentrant.ErrNotHeld)
		r.is((*reentrant.Hold)(nil).Unlock(), reentrant.ErrNotHeld)

		r.ok(c.Unlock(innerCtx, "a"))
		r.is(inner.Unlock(), reentrant.ErrNotHeld)
		r.is(c.Unlock(innerCtx, "a"), reentrant.ErrNotHeld)
		equal(r, "count", r.count("a", outer.Owner()), 1)
		held, _ := c.Held(innerCtx, "a")
		equal(r, "the hold that is left", held, outer)

		r.ok(outer.Unlock())
		_, err := c.Fence(outerCtx, "a")
		r.is(err, reentrant.ErrNotHeld)
		_, fresh := r.lock(context.WithoutCancel(innerCtx), c, "a")
		equal(r, "a fresh grant", fresh.Fence() > outer.Fence(), true)
	})
}

func TestParentsCancelLeavesCleanUpProtected(t *testing.T) {
	contract(t, func(r *rig) {
		hook, renewed := renewals()
		c := r.client(reentrant.WithLease(shortLease), hook)
		parent, cancel := context.WithCancel(r.ctx)
		lockCtx, h := r.lock(parent, c, "a")
		cancel()
		r.ends(lockCtx, context.Canceled)
		r.is(try(lockCtx, c, "a"), context.Canceled)

		r.awaitRenewals(renewed, 4)
		r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)
		r.ok(try(h.Context(), c, "a"))
		r.ok(c.Unlock(lockCtx, "a"))
		r.says(context.Cause(h.Context()), "released")
		equal(r, "key exists", r.exists("a"), false)
	})
}

func TestDoReleasesHoweverFnEnds(t *testing.T) {
	contract(t, func(r *rig) {
		c, failure := r.client(), errors.New("declined")
		equal(r, "fn's error", c.Do(r.ctx, "a", func(context.Context) error { return failure }), failure)
		r.ok(c.Do(r.ctx, "a", func(ctx context.Context) error { return c.Unlock(ctx, "a") }))

		for want, exit := range map[string]func(){"boom": func() { panic("boom") }, "<nil>": runtime.Goexit} {
			recovered := make(chan string)
			go func() {
				defer func() { recovered <- fmt.Sprint(recover()) }()
				_ = c.Do(r.ctx, "a", func(context.Context) error { exit(); return nil })
			}()
			equal(r, "panic", receive(r, recovered), want)
			equal(r, "key exists", r.exists("a"), false)
		}
	})
}

func TestErrorsNameTheirLock(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		r.lock(r.ctx, c, "inner\n")
		err := c.Do(r.ctx, "outer", func(ctx context.Context) error {
			got, h, err := c.TryLock(ctx, "inner\n")
			equal(r, "a failed Lock returns the caller's ctx", got == ctx && h == nil, true)
			return err
		})
		var lockErr *reentrant.Error
		errors.As(err, &lockErr)
		equal(r, "name", lockErr.Name, "inner\n")
		equal(r, "text", err.Error(), `reentrant: lock "inner\n": lock is busy`)
	})
}

func TestCloseCancelsButFreesNothing(t *testing.T) {
	contract(t, func(r *rig) {
		c, other := r.client(), r.client()
		keptCtx, kept := r.lock(r.ctx, c, "kept")
		_, inner := r.lock(keptCtx, c, "kept")
		_, lapsing := r.lock(r.ctx, c, "lapsing", reentrant.Lease(shortLease))
		waiter := r.queue(r.ctx, c, other, "kept")
		worker := lockLater(context.WithoutCancel(keptCtx), c, "kept")

		r.ok(c.Do(r.ctx, "own", func(ctx context.Context) error {
			r.ok(c.Close())
			r.ends(ctx, reentrant.ErrClosed)
			return c.Close()
		}))
		r.ends(keptCtx, reentrant.ErrClosed)
		r.ends(kept.Context(), reentrant.ErrClosed)
		r.is(receive(r, waiter).err, reentrant.ErrClosed)
		r.is(receive(r, worker).err, reentrant.ErrClosed)
		r.is(try(r.ctx, c, "new"), reentrant.ErrClosed)
		r.is(c.ForceUnlock(r.ctx, "kept"), reentrant.ErrClosed)
		equal(r, "waiters", len(r.inspect(other, "kept").Waiters), 0)

		r.ok(inner.Unlock())
		equal(r, "count", r.count("kept", kept.Owner()), 1)
		r.ok(kept.Unlock())
		equal(r, "a released key exists", r.exists("kept") || r.exists("own"), false)
		r.awaitGone("lapsing")
		r.is(lapsing.Unlock(), reentrant.ErrLost)
	})
}
