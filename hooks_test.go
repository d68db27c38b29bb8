package reentrant_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestHooksSeeEachLevelBeginAndEnd(t *testing.T) {
	contract(t, func(r *rig) {
		var log logBook
		acquired, ended := make(chan reentrant.AcquireEvent, 16), make(chan reentrant.EndEvent, 16)
		c := r.client(log.option(), reentrant.WithHooks(reentrant.Hooks{
			Acquired: func(_ context.Context, e reentrant.AcquireEvent) { acquired <- e },
			Ended:    func(_ context.Context, e reentrant.EndEvent) { ended <- e },
		}))
		expectAcquired := func(want string, err error) {
			r.Helper()
			e := receive(r, acquired)
			equal(r, "event", fmt.Sprint(e.Name, " ", e.Count, e.Contended), want)
			r.is(e.Err, err)
		}
		lockCtx, h := r.lock(r.ctx, c, "a", reentrant.Lease(shortLease))
		expectAcquired("a 1 false", nil)
		r.ok(try(lockCtx, c, "a"))
		expectAcquired("a 2 false", nil)
		equal(r, "count", receive(r, ended).Count, 2)
		r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)
		expectAcquired("a 0 true", reentrant.ErrBusy)

		waiter := r.queue(r.ctx, c, c, "a")
		r.ok(c.ForceUnlock(r.ctx, "a"))
		r.granted(waiter)
		expectAcquired("a 1 true", nil)
		r.is(receive(r, ended).Err, reentrant.ErrLost)
		redistest.Eventually(r, "the loss is logged", func() bool { return log.count("lock lost") == 1 })
		r.is(h.Unlock(), reentrant.ErrLost)
		r.ok(c.Close())
		r.is(receive(r, ended).Err, reentrant.ErrClosed)
		equal(r, "further events", len(ended)+len(acquired), 0)
	})
}

func TestAStuckHookDelaysNoLoss(t *testing.T) {
	contract(t, func(r *rig) {
		stuck := make(chan struct{})
		defer close(stuck)
		entered := make(chan struct{}, 100)
		c, proxy := r.proxied(reentrant.WithLease(shortLease), reentrant.WithHooks(reentrant.Hooks{
			Renewed: func(reentrant.RenewEvent) { entered <- struct{}{}; <-stuck },
		}))
		lockCtx, _ := r.lock(r.ctx, c, "a")
		receive(r, entered)
		proxy.Refuse()
		r.ends(lockCtx, reentrant.ErrLost)
	})
}

func TestUnusedHooksAllocateNothing(t *testing.T) {
	r := newRig(t, redistest.Mini(t), nil)
	allocations := func(name string, opts ...reentrant.Option) float64 {
		c := r.client(append(opts, reentrant.WithLocalReentry())...)
		lockCtx, _ := r.lock(r.ctx, c, name)
		return testing.AllocsPerRun(1000, func() { _ = c.Do(lockCtx, name, nothing) })
	}
	equal(r, "allocations", allocations("a", reentrant.WithHooks(reentrant.Hooks{})), allocations("b"))
}

func TestAHookThatPanicsLeaksNoHold(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client(reentrant.WithHooks(reentrant.Hooks{Acquired: func(context.Context, reentrant.AcquireEvent) { panic("hook") }}))
		defer func() {
			equal(r, "panic", fmt.Sprint(recover()), "hook")
			r.awaitGone("a")
		}()
		_ = c.Do(r.ctx, "a", nothing)
	})
}
