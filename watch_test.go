package reentrant_test

import (
	"context"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

type watched struct {
	state reentrant.State
	err   error
}

// watchLater delivers what Watch yields, and closes the channel when it ends.
func watchLater(ctx context.Context, c *reentrant.Client, name string) <-chan watched {
	events := make(chan watched, 100)
	go func() {
		defer close(events)
		for state, err := range c.Watch(ctx, name) {
			events <- watched{state, err}
		}
	}()
	return events
}

// sees checks that the next state has this mode, and these holders alone.
func (r *rig) sees(events <-chan watched, mode reentrant.Mode, holders ...*reentrant.Hold) reentrant.State {
	r.Helper()
	got := receive(r, events)
	r.ok(got.err)
	equal(r, "mode", got.state.Mode, mode)
	equal(r, "holders", len(got.state.Holders), len(holders))
	for i, h := range holders {
		equal(r, "fence", got.state.Holders[i].Fence, h.Fence())
	}
	return got.state
}

func (r *rig) watchEnds(events <-chan watched) {
	r.Helper()
	select {
	case got, more := <-events:
		if more {
			r.Fatalf("Watch went on with %+v", got)
		}
	case <-time.After(redistest.Patience):
		r.Fatal("Watch did not end")
	}
}

func TestWatchYieldsEachChangeOfHoldersWithinASecond(t *testing.T) {
	t.Parallel()
	check := func(r *rig, c, observer *reentrant.Client) {
		ctx, stop := context.WithCancel(r.ctx)
		events := watchLater(ctx, observer, "a")
		r.sees(events, reentrant.ModeFree)

		_, h := r.lock(r.ctx, c, "a", reentrant.Label("10.0.0.1:80"))
		changed := time.Now()
		equal(r, "label", r.sees(events, reentrant.ModeExclusive, h).Holders[0].Label, "10.0.0.1:80")
		equal(r, "within a second", time.Since(changed) < time.Second, true)
		r.ok(h.Downgrade())
		r.sees(events, reentrant.ModeShared, h)
		r.ok(h.Unlock())
		r.sees(events, reentrant.ModeFree)
		stop()
		r.watchEnds(events)
	}
	t.Run("one server", func(t *testing.T) { contract(t, func(r *rig) { check(r, r.client(), r.client()) }) })
	t.Run("cluster", func(t *testing.T) {
		r, cluster := clusterRig(t, false)
		check(r, clientOn(t, cluster.Client(t)), clientOn(t, cluster.Client(t)))
	})
}

func TestWatchSeesAHolderBeyondItsFirstPageExpire(t *testing.T) {
	contract(t, func(r *rig) {
		c, dead := r.client(), r.client()
		var readers []*reentrant.Hold
		for range 6 {
			_, h := r.lock(r.ctx, c, "a", reentrant.Shared())
			readers = append(readers, h)
		}
		_, last := r.lock(r.ctx, dead, "a", reentrant.Shared(), reentrant.Lease(shortLease))
		events := watchLater(r.ctx, c, "a")
		r.sees(events, reentrant.ModeShared, append(readers, last)...)
		r.ok(dead.Close())
		r.sees(events, reentrant.ModeShared, readers...)
	})
}

func TestWatchIsSilentAboutTheLineACountAndAnEviction(t *testing.T) {
	r := realRig(t, mayEvict...)
	c, proxy := r.proxied()
	observer, trips := r.counted()
	twoMoreLooks := func() {
		before := trips.Load()
		redistest.Eventually(r, "it has looked twice", func() bool { return trips.Load() >= before+2 })
	}
	lockCtx, h := r.lock(r.ctx, c, "a")
	events := watchLater(r.ctx, observer, "a")
	r.sees(events, reentrant.ModeExclusive, h).Holders[0].Fence = 0 // the State is the caller's to change

	_, inner := r.lock(lockCtx, c, "a")
	waiter := r.queue(r.ctx, r.client(), c, "a")
	twoMoreLooks()
	proxy.Refuse()
	equal(r, "keys removed", r.rdb.Del(r.ctx, "lock:a").Val(), 1)
	twoMoreLooks()
	proxy.Heal()
	r.awaitFirstHolder(c, 2)
	r.awaitLine(c, "a", 1)

	r.ok(inner.Unlock())
	r.ok(h.Unlock())
	r.sees(events, reentrant.ModeExclusive, r.granted(waiter))
}

func TestWatchRidesOutAnOutage(t *testing.T) {
	contract(t, func(r *rig) {
		var log logBook
		observer, proxy := r.proxied(log.option())
		events := watchLater(r.ctx, observer, "a")
		r.sees(events, reentrant.ModeFree)
		proxy.Refuse()
		redistest.Eventually(r, "it has warned", func() bool { return log.count("cannot watch") > 0 })
		_, h := r.lock(r.ctx, r.client(), "a")
		proxy.Heal()
		r.sees(events, reentrant.ModeExclusive, h)
		equal(r, "warnings", log.count("cannot watch"), 1)
	})
}

func TestWatchEndsWithAnErrorThatCannotPass(t *testing.T) {
	r := realRig(t)
	c := r.client()
	events := watchLater(r.ctx, c, "")
	r.is(receive(r, events).err, reentrant.ErrInvalid)
	r.watchEnds(events)

	events = watchLater(r.ctx, clientOn(t, r.user("-@scripting")()), "a")
	r.says(receive(r, events).err, "NOPERM")
	r.watchEnds(events)

	events = watchLater(r.ctx, c, "a")
	r.sees(events, reentrant.ModeFree)
	r.ok(c.Close())
	r.is(receive(r, events).err, reentrant.ErrClosed)
	r.watchEnds(events)
}

func TestWatchingChangesNothingInRedis(t *testing.T) {
	r := realRig(t)
	c := r.client()
	lockCtx, _ := r.lock(r.ctx, c, "a")
	before := r.rdb.Dump(r.ctx, "lock:a").Val()
	for state, err := range r.client().Watch(r.ctx, "a") {
		r.ok(err)
		equal(r, "holders", len(state.Holders), 1)
		equal(r, "the stored lock", r.rdb.Dump(r.ctx, "lock:a").Val(), before)
		equal(r, "keys", r.lockKeys(), 1)
		break
	}
	r.ok(c.Unlock(lockCtx, "a"))
}
