package reentrant_test

import (
	"context"
	"errors"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestAHoldOutlivesItsLease(t *testing.T) {
	contract(t, func(r *rig) {
		hook, renewed := renewals()
		lockCtx, h := r.lock(r.ctx, r.client(hook), "a", reentrant.Lease(shortLease))
		r.awaitRenewals(renewed, 5)
		r.is(try(r.ctx, r.client(), "a"), reentrant.ErrBusy)
		r.ok(lockCtx.Err())
		r.ok(h.Unlock())
	})
}

func TestReentryDoesNotChangeTheTerms(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		lockCtx, h := r.lock(r.ctx, c, "a", reentrant.Lease(time.Hour))
		r.ok(try(lockCtx, c, "a", reentrant.Lease(shortLease), reentrant.MaxHold(shortLease), reentrant.MinHold(time.Hour)))
		equal(r, "the lease is whole", r.rdb.PTTL(r.ctx, "lock:a").Val() > 59*time.Minute, true)
		r.ok(h.Unlock())
		equal(r, "key exists", r.exists("a"), false)
	})
}

func TestRemovalFromOutsideIsNoticed(t *testing.T) {
	contract(t, func(r *rig) {
		c, rival := r.client(), r.client()
		steal := func(name string) *reentrant.Hold {
			r.ok(r.rdb.Del(r.ctx, "lock:"+name).Err())
			_, thief := r.lock(r.ctx, rival, name)
			return thief
		}

		outerCtx, outer := r.lock(r.ctx, c, "renewal", reentrant.Lease(shortLease))
		innerCtx, inner := r.lock(outerCtx, c, "renewal")
		thief := steal("renewal")
		for _, ctx := range []context.Context{outerCtx, innerCtx, outer.Context(), inner.Context()} {
			r.ends(ctx, reentrant.ErrLost)
		}
		_, held := c.Held(outerCtx, "renewal")
		equal(r, "held", held, false)
		_, err := c.Fence(outerCtx, "renewal")
		r.is(err, reentrant.ErrLost)
		r.is(inner.Unlock(), reentrant.ErrLost)
		r.is(outer.Unlock(), reentrant.ErrLost)
		r.ok(thief.Unlock())
		r.is(try(context.WithoutCancel(outerCtx), c, "renewal"), reentrant.ErrLost)

		lockCtx, _ := r.lock(r.ctx, c, "re-entry")
		thief = steal("re-entry")
		r.is(try(lockCtx, c, "re-entry"), reentrant.ErrLost)
		r.ends(lockCtx, reentrant.ErrLost)
		r.ok(thief.Unlock())

		failure := errors.New("declined")
		for _, result := range []error{nil, failure} {
			err = c.Do(r.ctx, "release", func(context.Context) error {
				thief = steal("release")
				return result
			})
			r.is(err, reentrant.ErrLost)
			equal(r, "has fn's error", errors.Is(err, failure), result != nil)
			r.ok(thief.Unlock())
		}
	})
}

func TestForceUnlockMovesTheLineOn(t *testing.T) {
	contract(t, func(r *rig) {
		c, operator := r.client(), r.client()
		r.ok(operator.ForceUnlock(r.ctx, "a"))
		lockCtx, stuck := r.lock(r.ctx, c, "a", reentrant.Lease(shortLease))
		waiter := r.queue(r.ctx, c, operator, "a")
		r.ok(operator.ForceUnlock(r.ctx, "a"))
		next := r.granted(waiter)
		r.ends(lockCtx, reentrant.ErrLost)
		equal(r, "the fence rose", next.Fence() > stuck.Fence(), true)

		r.ok(c.ForceUnlock(r.ctx, "a"))
		r.is(context.Cause(next.Context()), reentrant.ErrLost) // its own client needs no renewal to know
	})
}

func TestACutOffHolderHearsBeforeARivalGetsIn(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied()
		lockCtx, h := r.lock(r.ctx, c, "a", reentrant.Lease(2*shortLease))
		ended := lockCtx.Done() // Err looks at the clock itself; this must close without being asked
		proxy.BlackHole()
		r.lock(r.ctx, r.client(), "a")
		select {
		case <-ended:
		default:
			r.Fatal("two holders")
		}
		r.ends(lockCtx, reentrant.ErrLost)
		r.is(h.Unlock(), reentrant.ErrLost)
	})
}

func TestAGrantThatArrivesAfterItsLeaseIsNotUsed(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied(reentrant.WithLease(shortLease / 3))
		for _, wait := range []time.Duration{0, time.Hour} {
			trap := proxy.HoldReply("acquire")
			late := lockLater(r.ctx, c, "a", reentrant.MaxWait(wait))
			receive(r, trap.Sprung)
			_, rival := r.lock(r.ctx, r.client(), "a")
			trap.Release()
			if wait == 0 {
				r.says(receive(r, late).err, "after its lease")
				r.ok(rival.Unlock())
				continue
			}
			r.awaitLine(c, "a", 1)
			r.ok(rival.Unlock())
			equal(r, "it is a new grant", r.granted(late).Fence() > rival.Fence(), true)
		}
	})
}

func TestOneFailedRenewalLosesNothing(t *testing.T) {
	faults := map[string]func(*faultproxy.Proxy){
		"lost reply":       func(p *faultproxy.Proxy) { p.LoseReply("renew") },
		"dead connections": (*faultproxy.Proxy).Deafen,
	}
	t.Parallel()
	for name, inject := range faults {
		t.Run(name, func(t *testing.T) {
			contract(t, func(r *rig) {
				hook, renewed := renewals()
				c, proxy := r.proxied(hook)
				lockCtx, _ := r.lock(r.ctx, c, "a", reentrant.Lease(2*shortLease))
				inject(proxy)
				r.awaitRenewals(renewed, 4)
				r.ok(lockCtx.Err())
			})
		})
	}
}

func TestRenewalKeepsTryingThroughAnOutage(t *testing.T) {
	contract(t, func(r *rig) {
		var log logBook
		hook, renewed := renewals()
		c, proxy := r.proxied(hook, log.option())
		lockCtx, _ := r.lock(r.ctx, c, "a", reentrant.Lease(4*shortLease))
		proxy.Refuse()
		r.says(receive(r, renewed), "EOF", "connection reset", "broken pipe") // by when the proxy hangs up
		proxy.Heal()
		r.awaitRenewals(renewed, 3)
		r.ok(lockCtx.Err())
		equal(r, "logged", log.count("renewal failed") > 0, true)
	})
}

func TestLocksOutliveAnExhaustedPool(t *testing.T) {
	r := realRig(t)
	rdb := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: r.addr, PoolSize: 1}))
	hook, renewed := renewals()
	lockCtx, _ := r.lock(r.ctx, clientOn(t, rdb, hook), "a", reentrant.Lease(shortLease))
	r.ok(redistest.Closing(t, rdb.Conn()).Ping(r.ctx).Err()) // keeps the pool's one connection
	r.awaitRenewals(renewed, 5)
	r.ok(lockCtx.Err())
}

// smallestPools returns options for one connection in each pool, and whether go-redis has one for pipelines.
func (r *rig) smallestPools() (_ *redis.Options, two bool) {
	options := &redis.Options{Addr: r.addr, PoolSize: 1}
	size := reflect.ValueOf(options).Elem().FieldByName("PipelinePoolSize")
	if size.IsValid() {
		size.SetInt(1)
	}
	return options, size.IsValid()
}

func TestLocksOutliveBothPoolsBeingFullForAWhile(t *testing.T) {
	r := realRig(t)
	options, two := r.smallestPools()
	if !two {
		t.Skip("this version of go-redis has only one pool")
	}
	options.PoolTimeout, options.ReadTimeout = 10*time.Millisecond, redistest.Patience
	rdb := redistest.Closing(t, redis.NewClient(options))
	hook, renewed := renewals()
	lockCtx, h := r.lock(r.ctx, clientOn(t, rdb, hook), "a", reentrant.Lease(6*shortLease))

	// Locks use the pipeline pool, and the main pool when that is full. These pipelines do the same.
	var application errgroup.Group
	for blocked := range 2 {
		application.Go(func() error {
			pipeline := rdb.Pipeline()
			pipeline.BLPop(r.ctx, 0, "jobs")
			_, err := pipeline.Exec(r.ctx)
			return err
		})
		redistest.Eventually(r, "the pipeline has a connection", func() bool {
			return r.rdb.InfoMap(r.ctx, "clients").Item("Clients", "blocked_clients") == strconv.Itoa(blocked+1)
		})
	}
	r.is(receive(r, renewed), redis.ErrPoolTimeout)

	r.ok(r.rdb.RPush(r.ctx, "jobs", 1, 2).Err())
	r.ok(application.Wait())
	r.awaitRenewals(renewed, 3) // so the first lease has run out
	r.ok(lockCtx.Err())
	r.ok(h.Unlock())
}

func TestAFailedUnlockEndsRenewal(t *testing.T) {
	contract(t, func(r *rig) {
		hook, renewed := renewals()
		c, proxy := r.proxied(hook)
		_, h := r.lock(r.ctx, c, "a", reentrant.Lease(2*shortLease))
		r.awaitRenewals(renewed, 1)
		for range 100 { // no attempt at the release arrives, though a renewal would
			proxy.HoldRequest("release")
		}
		r.says(h.Unlock(), "no answer")
		equal(r, "key exists, two leases later", r.exists("a"), false)
		equal(r, "further renewals", len(renewed), 0)
	})
}

func TestAReleaseOutlastsAPartition(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied()
		_, h := r.lock(r.ctx, c, "a", reentrant.Lease(time.Hour))
		proxy.BlackHole()
		r.says(h.Unlock(), "no answer")
		r.is(h.Unlock(), reentrant.ErrNotHeld)
		proxy.Heal()
		r.awaitGone("a") // the release goes on without its caller
	})
}

func TestMaxHoldEndsAHungWorkersLock(t *testing.T) {
	contract(t, func(r *rig) {
		c, rival := r.client(), r.client()
		for _, lease := range []time.Duration{shortLease, 2 * shortLease, time.Hour} {
			name, began := lease.String(), time.Now()
			lockCtx, h := r.lock(r.ctx, c, name, reentrant.Lease(lease), reentrant.MaxHold(2*shortLease))
			r.lock(r.ctx, rival, name)
			r.is(context.Cause(lockCtx), reentrant.ErrLost)
			equal(r, "it lasted MaxHold", time.Since(began) >= 2*shortLease-time.Millisecond, true)
			r.is(h.Unlock(), reentrant.ErrLost)
		}
	})
}

func TestMaxHoldCountsFromAHandOff(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		_, first := r.lock(r.ctx, c, "a")
		waiter := r.queue(r.ctx, c, c, "a", reentrant.MaxHold(shortLease))
		r.ok(first.Unlock())
		second := r.granted(waiter)
		r.lock(r.ctx, c, "a")
		r.is(context.Cause(second.Context()), reentrant.ErrLost)
	})
}

func TestMinHoldKeepsOthersOutAfterRelease(t *testing.T) {
	contract(t, func(r *rig) {
		c, began := r.client(), time.Now()
		r.ok(c.Do(r.ctx, "long", nothing, reentrant.MinHold(time.Hour)))
		r.is(try(r.ctx, c, "long"), reentrant.ErrBusy)
		equal(r, "holders", len(r.inspect(c, "long").Holders), 0)
		r.ok(c.ForceUnlock(r.ctx, "long"))
		r.ok(try(r.ctx, c, "long"))

		r.ok(c.Do(r.ctx, "short", nothing, reentrant.MinHold(shortLease)))
		r.ok(c.Do(r.ctx, "short", nothing))
		equal(r, "it lasted MinHold", time.Since(began) >= shortLease-time.Millisecond, true)
	})
}

func TestMinHoldOutlastsACrash(t *testing.T) {
	contract(t, func(r *rig) {
		hook, renewed := renewals()
		c := r.client(hook)
		r.lock(r.ctx, c, "a", reentrant.Lease(shortLease), reentrant.MinHold(time.Hour))
		r.awaitRenewals(renewed, 1)
		r.ok(c.Close())
		equal(r, "kept closed", r.rdb.PTTL(r.ctx, "lock:a").Val() > 59*time.Minute, true)
	})
}

func TestFencesRise(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		next := func(opts ...reentrant.LockOption) int64 {
			_, h := r.lock(r.ctx, c, "a", opts...)
			r.ok(h.Unlock())
			return h.Fence()
		}
		before := r.rdb.Time(r.ctx).Val().UnixMicro()
		first := next()
		equal(r, "it is the clock", first >= before && first <= r.rdb.Time(r.ctx).Val().UnixMicro(), true)

		// As if the clock had gone back by a day. All 16 digits must survive Lua.
		last := first + 24*time.Hour.Microseconds() + 1
		r.ok(r.rdb.Set(r.ctx, "lock:reentrant.fence", strconv.FormatInt(last, 10), 0).Err())
		equal(r, "fence", next(), last+1)
		equal(r, "fence", next(reentrant.MaxHold(time.Hour)), last+2)
	})
}

func TestWithoutRecoveryARestartIsALoss(t *testing.T) {
	r := realRig(t)
	lockCtx, old := r.lock(r.ctx, r.client(reentrant.WithRecovery(0)), "a", reentrant.Lease(shortLease))
	r.ok(r.server.Restart())
	_, fresh := r.lock(r.ctx, r.client(reentrant.WithRecovery(0)), "a")
	r.ends(lockCtx, reentrant.ErrLost)
	equal(r, "the fence rose", fresh.Fence() > old.Fence(), true)
}

func TestHoldersAndLinesGoOnWhenMemoryIsFull(t *testing.T) {
	r := realRig(t)
	hook, renewed := renewals()
	c := r.client(hook, reentrant.WithLease(shortLease))
	thinCtx, _ := r.lock(r.ctx, c, "thin")
	_, first := r.lock(r.ctx, c, "line")
	waiter := r.queue(r.ctx, c, c, "line")
	r.ok(r.rdb.ConfigSet(r.ctx, "maxmemory", "1").Err())

	r.says(try(r.ctx, r.client(), "new"), "OOM")
	equal(r, "key exists", r.exists("new"), false)
	r.awaitRenewals(renewed, 10)
	r.ok(thinCtx.Err())
	r.ok(first.Unlock())
	r.ok(r.granted(waiter).Unlock())
}
