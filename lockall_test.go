package reentrant_test

import (
	"context"
	"testing"

	"github.com/reentrant/reentrant"
)

func TestLockAllHoldsEveryNameUntilItsUnlock(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		outerCtx, outer := r.lock(r.ctx, c, "b")
		ctx, cancel := context.WithCancel(outerCtx)
		lockCtx, unlock, err := c.LockAll(ctx, []string{"c", "a", "b", "a"})
		r.ok(err)
		for name, count := range map[string]int{"a": 1, "b": 2, "c": 1} {
			h, _ := c.Held(lockCtx, name)
			equal(r, "count of "+name, r.count(name, h.Owner()), count)
		}
		cancel()
		r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)

		r.ok(unlock())
		r.is(unlock(), reentrant.ErrNotHeld)
		equal(r, "keys", r.lockKeys(), 1)
		equal(r, "count of the outer hold", r.count("b", outer.Owner()), 1)
	})
}

func TestLockAllTakesAllOrNone(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		r.lock(r.ctx, c, "b")
		for want, names := range map[error][]string{reentrant.ErrBusy: {"a", "b", "c"}, reentrant.ErrInvalid: nil} {
			ctx, unlock, err := c.LockAll(r.ctx, names, reentrant.MaxWait(0))
			r.is(err, want)
			equal(r, "it returned ctx and no func", ctx == r.ctx && unlock == nil, true)
		}
		r.awaitGone("a")
		r.awaitGone("c")
	})
}

func TestLockAllTellsOfTheLossOfAnyName(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		lockCtx, unlock, err := c.LockAll(r.ctx, []string{"a", "b"})
		r.ok(err)
		r.ok(c.ForceUnlock(r.ctx, "a"))
		r.ends(lockCtx, reentrant.ErrLost)
		r.is(unlock(), reentrant.ErrLost)
		equal(r, "keys", r.lockKeys(), 0)
	})
}
