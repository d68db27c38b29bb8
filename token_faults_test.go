package reentrant_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// mayEvict makes a server on which a deleted lock counts as evicted.
var mayEvict = []string{"maxmemory 1gb", "maxmemory-policy volatile-lru"}

// briefRecovery leaves holders that can reach Redis time to put their locks back.
var briefRecovery = reentrant.WithRecovery(2 * time.Second)

// awaitFirstHolder waits until the oldest holder of "a" has count levels.
func (r *rig) awaitFirstHolder(c *reentrant.Client, count int) {
	r.Helper()
	redistest.Eventually(r, "the first holder has its count", func() bool {
		state, _ := c.Inspect(r.ctx, "a")
		return len(state.Holders) > 0 && state.Holders[0].Count == count
	})
}

func TestACalleeIsCountedOnceWhenRepliesAreLost(t *testing.T) {
	contract(t, func(r *rig) {
		a := r.client()
		lockCtx, h := r.lock(r.ctx, a, "a")
		b, proxy := r.proxied()
		tokenCtx := r.withToken(r.ctx, b, r.token(lockCtx, a))

		trap := proxy.LoseReply("acquire")
		_, inner := r.lock(tokenCtx, b, "a", reentrant.MaxWait(0)) // and does not take itself for another callee
		receive(r, trap.Sprung)
		equal(r, "count", r.count("a", h.Owner()), 2)

		trap = proxy.LoseReply("release")
		r.ok(inner.Unlock())
		receive(r, trap.Sprung)
		equal(r, "count", r.count("a", h.Owner()), 1)
		r.ok(try(tokenCtx, b, "a"))
	})
}

func TestACalleeThatGivesUpLeavesItsTurn(t *testing.T) {
	contract(t, func(r *rig) {
		a := r.client()
		lockCtx, _ := r.lock(r.ctx, a, "a", reentrant.Lease(time.Hour))
		token := r.token(lockCtx, a)
		b, proxy := r.proxied()
		ctx, giveUp := context.WithCancel(r.withToken(r.ctx, b, token))
		trap := proxy.HoldReply("acquire")
		result := lockLater(ctx, b, "a")
		r.awaitFirstHolder(a, 2)
		giveUp()
		r.is(receive(r, result).err, context.Canceled)
		trap.Release()

		next := r.callee(token)
		r.ok(next.Do(next.ctx, "a", nothing))
	})
}

func TestADeadCalleesTurnEndsWithItsLease(t *testing.T) {
	t.Parallel()
	for name, evicted := range map[string]int64{"stored": 0, "evicted": 1} {
		t.Run(name, func(t *testing.T) {
			r := realRig(t, mayEvict...)
			a := r.client()
			lockCtx, _ := r.lock(r.ctx, a, "a", reentrant.Lease(2*shortLease))
			token := r.token(lockCtx, a)
			dead, next := r.callee(token), r.callee(token)
			r.lock(dead.ctx, dead.Client, "a")
			r.ok(dead.Close())
			if evicted > 0 {
				equal(r, "keys removed", r.rdb.Del(r.ctx, "lock:a").Val(), evicted)
			}
			r.is(next.try("a"), reentrant.ErrBusy)
			r.granted(lockLater(next.ctx, next.Client, "a"))
		})
	}
}

func TestCalleesTakeTurnsThroughAnEviction(t *testing.T) {
	t.Parallel()
	for mode, opts := range tokenModes {
		t.Run(mode, func(t *testing.T) {
			r := realRig(t, mayEvict...)
			a := r.client()
			lockCtx, h := r.lock(r.ctx, a, "a", opts...)
			token := r.token(lockCtx, a)
			b, proxy := r.proxied()
			_, inner := r.lock(r.withToken(r.ctx, b, token), b, "a", opts...)
			next := r.callee(token)

			proxy.Refuse()
			equal(r, "keys removed", r.rdb.Del(r.ctx, "lock:a").Val(), 1)
			r.is(next.try("a", opts...), reentrant.ErrBusy)
			r.awaitFirstHolder(a, 1) // the caller is back, and its callee is not
			r.is(next.try("a", opts...), reentrant.ErrBusy)
			proxy.Heal()
			r.awaitFirstHolder(a, 2)
			r.is(next.try("a", opts...), reentrant.ErrBusy)

			r.ok(inner.Unlock())
			_, inner = r.lock(next.ctx, next.Client, "a", opts...)
			equal(r, "fence", inner.Fence(), h.Fence())
		})
	}
}

func TestCalleesTakeTurnsThroughARestart(t *testing.T) {
	t.Parallel()
	for i, first := range []string{"the caller is back first", "the callee is back first"} {
		t.Run(first, func(t *testing.T) {
			r := realRig(t)
			a, callerProxy := r.proxied(briefRecovery)
			b, calleeProxy := r.proxied(briefRecovery)
			lockCtx, h := r.lock(r.ctx, a, "a")
			token := r.token(lockCtx, a)
			_, inner := r.lock(r.withToken(r.ctx, b, token), b, "a")
			next := r.callee(token, briefRecovery)

			slow := calleeProxy
			if i == 1 {
				slow = callerProxy
			}
			slow.Refuse()
			r.ok(r.server.Restart())
			r.awaitFirstHolder(next.Client, 1)
			r.is(next.try("a"), reentrant.ErrRecovering)
			slow.Heal()

			var err error
			redistest.Eventually(r, "the recovery is over", func() bool {
				err = next.try("a")
				return !errors.Is(err, reentrant.ErrRecovering)
			})
			r.is(err, reentrant.ErrBusy)
			r.ok(inner.Unlock())
			_, inner = r.lock(next.ctx, next.Client, "a")
			equal(r, "fence", inner.Fence(), h.Fence())
		})
	}
}

func TestForceUnlockEndsCalleesToo(t *testing.T) {
	contract(t, func(r *rig) {
		a := r.client()
		lockCtx, _ := r.lock(r.ctx, a, "a")
		b := r.callee(r.token(lockCtx, a))
		innerCtx, _ := r.lock(b.ctx, b.Client, "a")
		r.ok(a.ForceUnlock(r.ctx, "a"))
		r.ends(innerCtx, reentrant.ErrLost)
		r.is(b.try("a"), reentrant.ErrLost)
		r.ok(try(r.ctx, a, "a"))
	})
}
