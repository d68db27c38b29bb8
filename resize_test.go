package reentrant_test

import (
	"testing"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestASemaphoreShrinksAsItsHoldersLeave(t *testing.T) {
	contract(t, func(r *rig) {
		c, five, two := r.client(), reentrant.Limit(5), reentrant.Limit(2)
		_, first := r.lock(r.ctx, c, "a", five)
		_, second := r.lock(r.ctx, c, "a", five)
		r.is(try(r.ctx, c, "a", two), reentrant.ErrBusy)
		small := r.queue(r.ctx, c, c, "a", two)
		large := r.queue(r.ctx, c, c, "a", five)

		r.ok(first.Unlock())
		r.granted(small)
		equal(r, "waiters", len(r.inspect(c, "a").Waiters), 1)
		r.ok(second.Unlock())
		r.granted(large)
	})
}

func TestPermitsAndReadersStayApart(t *testing.T) {
	contract(t, func(r *rig) {
		c, shared, many := r.client(), reentrant.Shared(), reentrant.Limit(1<<31-1)
		r.lock(r.ctx, c, "read", shared)
		r.is(try(r.ctx, c, "read", many), reentrant.ErrBusy)
		r.lock(r.ctx, c, "permits", many)
		r.is(try(r.ctx, c, "permits", shared), reentrant.ErrBusy)
	})
}

func TestTheLowestLimitOutlastsAnEviction(t *testing.T) {
	r := realRig(t, mayEvict...)
	c, five := r.client(), reentrant.Limit(5)
	old, proxy := r.proxied()
	_, small := r.lock(r.ctx, old, "a", reentrant.Limit(2))
	r.lock(r.ctx, c, "a", five)

	proxy.Refuse()
	equal(r, "keys removed", r.rdb.Del(r.ctx, "lock:a").Val(), 1)
	r.is(try(r.ctx, c, "a", five), reentrant.ErrBusy)
	r.awaitFirstHolder(c, 1)
	r.is(try(r.ctx, c, "a", five), reentrant.ErrBusy)
	proxy.Heal()
	redistest.Eventually(r, "both are back", func() bool { return len(r.inspect(c, "a").Holders) == 2 })
	r.is(try(r.ctx, c, "a", five), reentrant.ErrBusy)

	r.ok(small.Unlock())
	for range 4 {
		r.lock(r.ctx, c, "a", five, reentrant.MaxWait(0))
	}
}
