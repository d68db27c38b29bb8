package reentrant_test

import (
	"context"
	"errors"
	"testing"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestDowngradeLetsInTheReadersAtTheFrontAndNoWriter(t *testing.T) {
	t.Parallel()
	check := func(r *rig, c, other *reentrant.Client) {
		shared := reentrant.Shared()
		lockCtx, h := r.lock(r.ctx, c, "a")
		fence := h.Fence()
		readers := []<-chan locked{r.queue(r.ctx, other, c, "a", shared), r.queue(r.ctx, other, c, "a", shared)}
		writer := r.queue(r.ctx, other, c, "a")
		r.queue(r.ctx, other, c, "a", shared)

		r.ok(h.Downgrade())
		r.ok(h.Downgrade())
		state := r.inspect(c, "a")
		equal(r, "mode", state.Mode, reentrant.ModeShared)
		equal(r, "holders", len(state.Holders), 3)
		for _, reader := range readers {
			r.ok(r.granted(reader).Unlock())
		}
		equal(r, "the holder's fence", r.inspect(c, "a").Fence, fence)
		r.ok(try(lockCtx, c, "a", shared))
		r.is(try(lockCtx, c, "a"), reentrant.ErrUpgrade)

		r.ok(h.Unlock())
		r.granted(writer)
	}
	t.Run("one server", func(t *testing.T) { contract(t, func(r *rig) { check(r, r.client(), r.client()) }) })
	t.Run("cluster", func(t *testing.T) {
		r, cluster := clusterRig(t, false)
		check(r, clientOn(t, cluster.Client(t)), clientOn(t, cluster.Client(t)))
	})
}

func TestADowngradedHoldIsRenewedAndReleased(t *testing.T) {
	contract(t, func(r *rig) {
		hook, renewed := renewals()
		c := r.client(hook)
		r.ok(c.Do(r.ctx, "a", func(ctx context.Context) error {
			h, _ := c.Held(ctx, "a")
			r.ok(h.Downgrade())
			r.awaitRenewals(renewed, 4)
			r.ok(try(r.ctx, c, "a", reentrant.Shared()))
			r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)
			r.is(r.callee(r.token(ctx, c)).try("a"), reentrant.ErrUpgrade)
			return nil
		}, reentrant.Lease(shortLease)))
		equal(r, "key exists", r.exists("a"), false)
	})
}

func TestDowngradeRefusesAHoldWithOtherLevels(t *testing.T) {
	contract(t, func(r *rig) {
		c, other := r.client(), r.client()
		lockCtx, h := r.lock(reentrant.WithOwner(r.ctx, "request"), c, "a")
		b := r.callee(r.token(lockCtx, c))
		for _, enter := range []callee{{c, lockCtx}, b, {other, reentrant.WithOwner(r.ctx, "request")}} {
			_, inner := r.lock(enter.ctx, enter.Client, "a")
			r.is(h.Downgrade(), reentrant.ErrInvalid)
			r.is(inner.Downgrade(), reentrant.ErrInvalid)
			r.ok(inner.Unlock())
			r.is(try(r.ctx, other, "a", reentrant.Shared()), reentrant.ErrBusy)
			r.ok(try(lockCtx, c, "a"))
		}
		r.ok(h.Downgrade())
		r.ok(try(r.ctx, other, "a", reentrant.Shared()))
	})
}

func TestDowngradeNeedsALiveExclusiveHold(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		r.is((*reentrant.Hold)(nil).Downgrade(), reentrant.ErrNotHeld)
		_, h := r.lock(r.ctx, c, "permit", reentrant.Limit(2))
		r.is(h.Downgrade(), reentrant.ErrInvalid)
		_, h = r.lock(r.ctx, c, "reader", reentrant.Shared())
		r.ok(h.Downgrade())
		r.ok(h.Unlock())
		r.is(h.Downgrade(), reentrant.ErrNotHeld)

		_, h = r.lock(r.ctx, c, "removed")
		r.ok(r.rdb.Del(r.ctx, "lock:removed").Err())
		r.is(h.Downgrade(), reentrant.ErrLost)
		equal(r, "key exists", r.exists("removed"), false)
	})
}

func TestADeadCalleeDoesNotStopADowngrade(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		lockCtx, h := r.lock(r.ctx, c, "a", reentrant.Lease(shortLease))
		b := r.callee(r.token(lockCtx, c))
		r.lock(b.ctx, b.Client, "a")
		r.ok(b.Close())
		r.awaitFirstHolder(c, 1)
		r.ok(h.Downgrade())
	})
}

func TestADowngradeInASharedPlaceKeepsTheRestWaiting(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		inside, rest := r.partyInside(c, 4)
		second := inside.hold
		r.ok(second.Downgrade())
		r.awaitLine(c, "a", 2)
		state := r.inspect(c, "a")
		equal(r, "mode", state.Mode, reentrant.ModeShared)
		equal(r, "fence", state.Fence, second.Fence())

		r.ok(second.Unlock())
		third := r.granted(rest[0].result)
		equal(r, "mode", r.inspect(c, "a").Mode, reentrant.ModeExclusive)
		r.ok(third.Unlock())
		r.granted(rest[1].result)
	})
}

func TestADowngradeSurvivesALostReply(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied()
		_, h := r.lock(r.ctx, c, "a")
		reader := r.queue(r.ctx, r.client(), c, "a", reentrant.Shared())
		trap := proxy.LoseReply("downgrade")
		r.ok(h.Downgrade())
		receive(r, trap.Sprung)
		r.ok(r.granted(reader).Unlock())
		r.ok(h.Unlock())
		equal(r, "key exists", r.exists("a"), false)
	})
}

func TestADowngradeThatArrivesLateFindsNoWriter(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied()
		lockCtx, h := r.lock(r.ctx, c, "a")
		b := r.callee(r.token(lockCtx, c))
		_, inner := r.lock(b.ctx, b.Client, "a")

		trap, result := proxy.HoldRequest("downgrade"), make(chan error)
		go func() { result <- h.Downgrade() }()
		receive(r, trap.Sprung)
		equal(r, "the copy that was sent again was refused", receive(r, result) != nil, true)
		r.ok(inner.Unlock())
		trap.Release()
		redistest.Eventually(r, "the first copy has run", func() bool { return r.inspect(c, "a").Mode == reentrant.ModeShared })
		r.is(try(lockCtx, c, "a"), reentrant.ErrUpgrade)
	})
}

func TestAFailedDowngradeLetsNoReaderInBesideACallee(t *testing.T) {
	r := realRig(t)
	a, callerProxy := r.proxied(briefRecovery)
	b, calleeProxy := r.proxied(briefRecovery)
	lockCtx, h := r.lock(r.ctx, a, "a")
	innerCtx, _ := r.lock(r.withToken(r.ctx, b, r.token(lockCtx, a)), b, "a")
	callerProxy.Refuse()
	equal(r, "the downgrade failed", h.Downgrade() != nil, true)

	calleeProxy.Refuse()
	r.ok(r.server.Restart())
	callerProxy.Heal()
	reader := r.client(briefRecovery)
	r.awaitFirstHolder(reader, 1)
	calleeProxy.Heal()

	var err error
	redistest.Eventually(r, "the recovery is over", func() bool {
		err = try(r.ctx, reader, "a", reentrant.Shared())
		return !errors.Is(err, reentrant.ErrRecovering)
	})
	r.ok(innerCtx.Err())
	r.is(err, reentrant.ErrBusy)
}

func TestADowngradeOutlastsAnEviction(t *testing.T) {
	r := realRig(t, mayEvict...)
	c := r.client()
	_, h := r.lock(r.ctx, c, "a")
	equal(r, "keys removed", r.rdb.Del(r.ctx, "lock:a").Val(), 1)
	r.ok(h.Downgrade())
	_, reader := r.lock(r.ctx, c, "a", reentrant.Shared(), reentrant.MaxWait(0))

	equal(r, "keys removed", r.rdb.Del(r.ctx, "lock:a").Val(), 1)
	r.ok(reader.Unlock())
	r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)
	r.ok(h.Unlock())
	r.ok(try(r.ctx, c, "a"))
}
