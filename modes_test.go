package reentrant_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestReadersCoexistAndWritersDoNotStarve(t *testing.T) {
	contract(t, func(r *rig) {
		c, shared := r.client(), reentrant.Shared()
		firstCtx, first := r.lock(r.ctx, c, "a", shared)
		_, second := r.lock(r.ctx, c, "a", shared)
		equal(r, "each has its own fence", second.Fence() > first.Fence(), true)
		writer := r.queue(r.ctx, c, c, "a")
		r.is(try(r.ctx, c, "a", shared), reentrant.ErrBusy)
		_, again := r.lock(firstCtx, c, "a", shared)
		late := []<-chan locked{r.queue(r.ctx, c, c, "a", shared), r.queue(r.ctx, c, c, "a", shared)}
		lastWriter := r.queue(r.ctx, c, c, "a")

		state := r.inspect(c, "a")
		equal(r, "mode", state.Mode, reentrant.ModeShared)
		equal(r, "fence", state.Fence, second.Fence())
		equal(r, "holders", fmt.Sprint(state.Holders[0].Owner, state.Holders[0].Count, state.Holders[1].Count), fmt.Sprint(first.Owner(), 2, 1))
		equal(r, "line", fmt.Sprintln(state.Waiters[0].Mode, state.Waiters[1].Mode, len(state.Waiters)), "exclusive shared 4\n")

		for _, h := range []*reentrant.Hold{first, again, second} {
			equal(r, "mode", r.inspect(c, "a").Mode, reentrant.ModeShared)
			r.ok(h.Unlock())
		}
		r.ok(r.granted(writer).Unlock())
		for _, h := range []*reentrant.Hold{r.granted(late[0]), r.granted(late[1])} {
			r.ok(h.Unlock())
		}
		r.ok(r.granted(lastWriter).Unlock())
		equal(r, "key exists", r.exists("a"), false)
	})
}

func TestAThousandReadersAreAdmittedTogether(t *testing.T) {
	r := heavyRig(t)
	c := r.client()
	_, writer := r.lock(r.ctx, c, "a")
	var readers []<-chan locked
	for range 1000 {
		readers = append(readers, lockLater(r.ctx, c, "a", reentrant.Shared()))
	}
	r.awaitLine(c, "a", 1000)
	r.ok(writer.Unlock())
	for _, reader := range readers {
		r.granted(reader)
	}
	equal(r, "holders", len(r.inspect(c, "a").Holders), 1000)
	r.ok(c.ForceUnlock(r.ctx, "a"))
	equal(r, "key exists", r.exists("a"), false)
}

func TestReentryMayLoosenButNotTighten(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		ctx := reentrant.WithOwner(r.ctx, "request")
		for _, outer := range []reentrant.LockOption{reentrant.Shared(), reentrant.Limit(3)} {
			lockCtx, h := r.lock(ctx, c, "a", outer)
			for _, through := range []context.Context{lockCtx, ctx} {
				r.is(c.Do(through, "a", nothing), reentrant.ErrUpgrade)
				r.is(c.Do(through, "a", nothing, reentrant.Limit(2)), reentrant.ErrUpgrade)
				r.ok(c.Do(through, "a", nothing, reentrant.Shared()))
			}
			r.ok(h.Unlock())
		}
		r.ok(c.Do(r.ctx, "a", func(ctx context.Context) error {
			return c.Do(ctx, "a", func(ctx context.Context) error {
				r.is(try(r.ctx, c, "a", reentrant.Shared()), reentrant.ErrBusy)
				return c.Do(ctx, "a", nothing)
			}, reentrant.Shared())
		}))
	})
}

func TestLimitAdmitsThatMany(t *testing.T) {
	contract(t, func(r *rig) {
		c, two := r.client(), reentrant.Limit(2)
		_, first := r.lock(r.ctx, c, "a", two)
		r.is(try(r.ctx, c, "a", reentrant.Shared()), reentrant.ErrBusy)
		_, second := r.lock(r.ctx, c, "a", two)
		equal(r, "limit", r.inspect(c, "a").Limit, 2)

		third, fourth := r.queue(r.ctx, c, c, "a", two), r.queue(r.ctx, c, c, "a", two)
		r.ok(second.Unlock())
		r.granted(third)
		equal(r, "waiters", len(r.inspect(c, "a").Waiters), 1)
		r.ok(first.Unlock())
		r.granted(fourth)
	})
}

func TestDifferentLimitsCoexistUpToTheLowest(t *testing.T) {
	contract(t, func(r *rig) {
		c, five := r.client(), reentrant.Limit(5)
		_, old := r.lock(r.ctx, c, "a", reentrant.Limit(3))
		r.lock(r.ctx, c, "a", five)
		r.lock(r.ctx, c, "a", five)
		r.is(try(r.ctx, c, "a", five), reentrant.ErrBusy)
		equal(r, "limit", r.inspect(c, "a").Limit, 3)

		line := []<-chan locked{r.queue(r.ctx, c, c, "a", five), r.queue(r.ctx, c, c, "a", five), r.queue(r.ctx, c, c, "a", five)}
		r.ok(old.Unlock())
		for _, waiter := range line {
			r.granted(waiter)
		}
		equal(r, "limit", r.inspect(c, "a").Limit, 5)
		r.is(try(r.ctx, c, "a", reentrant.Limit(9)), reentrant.ErrBusy)
	})
}

func TestADeadReadersShareExpiresWhileOthersRenew(t *testing.T) {
	contract(t, func(r *rig) {
		c, dead := r.client(reentrant.WithLease(shortLease)), r.client(reentrant.WithLease(shortLease))
		aliveCtx, alive := r.lock(r.ctx, c, "readers", reentrant.Shared())
		_, reader := r.lock(r.ctx, dead, "readers", reentrant.Shared())
		r.lock(r.ctx, c, "permits", reentrant.Limit(2), reentrant.Lease(100*shortLease))
		r.lock(r.ctx, dead, "permits", reentrant.Limit(2))
		r.ok(dead.Close())

		r.lock(r.ctx, c, "permits", reentrant.Limit(2))
		redistest.Eventually(r, "the share is gone", func() bool { return r.count("readers", reader.Owner()) == 0 })
		r.ok(aliveCtx.Err())
		r.ok(alive.Unlock())
		equal(r, "key exists", r.exists("readers"), false)
	})
}

func TestTheKeyDoesNotOutlastTheReaderThatIsLeft(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		_, long := r.lock(r.ctx, c, "a", reentrant.Shared(), reentrant.Lease(time.Hour))
		r.ok(c.Do(r.ctx, "a", nothing, reentrant.Shared(), reentrant.MinHold(shortLease)))
		r.ok(long.Unlock())
		r.awaitGone("a")
	})
}

func TestAReaderDoesNotWaitForOthersToBeLookedOver(t *testing.T) {
	r := heavyRig(t)
	c, trips := r.counted(reentrant.WithLease(time.Hour))
	for range 500 {
		r.lock(r.ctx, c, "a", reentrant.Shared())
	}
	lockCtx, _ := r.lock(r.ctx, r.client(), "a", reentrant.Shared(), reentrant.MaxHold(shortLease))
	r.ends(lockCtx, reentrant.ErrLost)
	redistest.Eventually(r, "its share has ended", func() bool { return len(r.inspect(c, "a").Holders) == 500 })
	trips.Store(0)
	r.ok(try(r.ctx, c, "a", reentrant.Shared()))
	equal(r, "round trips", trips.Load(), 2)
}
