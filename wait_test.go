package reentrant_test

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// awaitListening waits until a waiter of c knows that it is in line, and c would hear of its grant.
func (r *rig) awaitListening(c *reentrant.Client) {
	r.Helper()
	redistest.Eventually(r, "the client listens", func() bool { return reentrant.Listening(c) })
}

func (r *rig) awaitSubscribed(c *reentrant.Client) {
	r.Helper()
	redistest.Eventually(r, "the client has subscribed", func() bool { return reentrant.Subscribed(c) })
}

func TestWaitersAreServedInOrder(t *testing.T) {
	contract(t, func(r *rig) {
		clients := []*reentrant.Client{r.client(), r.client(), r.client()}
		_, h := r.lock(r.ctx, clients[0], "a")
		var line []<-chan locked
		for i := range 9 {
			line = append(line, r.queue(r.ctx, clients[i%3], clients[0], "a"))
		}
		for _, waiter := range line {
			last := h.Fence()
			r.ok(h.Unlock())
			r.is(try(r.ctx, clients[0], "a"), reentrant.ErrBusy)
			h = r.granted(waiter)
			equal(r, "the fence rose", h.Fence() > last, true)
			equal(r, "count", r.count("a", h.Owner()), 1)
		}
		r.ok(h.Unlock())
		equal(r, "key exists", r.exists("a"), false)
	})
}

func TestOneHolderAtATimeUnderContention(t *testing.T) {
	contract(t, func(r *rig) {
		var s section
		var workers errgroup.Group
		for range 4 {
			c := r.client()
			for range 4 {
				workers.Go(func() (err error) {
					for round := 0; round < 10 && err == nil; round++ {
						err = c.Do(r.ctx, "a", func(ctx context.Context) (err error) {
							s.visit(func() { err = r.rdb.Ping(ctx).Err() })
							return err
						})
					}
					return err
				})
			}
		}
		r.ok(workers.Wait())
		equal(r, "most inside", s.most.Load(), 1)
		equal(r, "key exists", r.exists("a"), false)
	})
}

// A waiter that had to claim its grant would make three requests for each turn.
func TestAContendedTurnCostsAJoinAndARelease(t *testing.T) {
	r := realRig(t)
	c, trips := r.counted()
	observer := r.client()
	_, h := r.lock(r.ctx, c, "a")
	const turns = 100
	for range turns {
		waiter := r.queue(r.ctx, c, observer, "a")
		r.ok(h.Unlock())
		h = r.granted(waiter)
	}
	equal(r, "fewer than three requests a turn", trips.Load() < 3*turns, true)
}

func TestAWaiterThatGivesUpLeavesTheLine(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		_, h := r.lock(r.ctx, c, "a")
		ctx, cancel := context.WithCancel(r.ctx)
		first, quitter, last := r.queue(r.ctx, c, c, "a"), r.queue(ctx, c, c, "a"), r.queue(r.ctx, c, c, "a")
		cancel()
		r.is(receive(r, quitter).err, context.Canceled)
		began := time.Now()
		r.is(c.Do(r.ctx, "a", nothing, reentrant.MaxWait(shortLease)), reentrant.ErrBusy)
		equal(r, "it waited MaxWait", time.Since(began) >= shortLease, true)

		r.awaitLine(c, "a", 2)
		r.ok(h.Unlock())
		r.ok(r.granted(first).Unlock())
		r.ok(r.granted(last).Unlock())
		equal(r, "key exists", r.exists("a"), false)
	})
}

func TestAGrantThatComesTooLateIsPassedOn(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		slow, proxy := r.proxied()
		_, h := r.lock(r.ctx, c, "a")
		ctx, cancel := context.WithCancel(reentrant.WithOwner(r.ctx, "quitter"))
		quitter, next := r.queue(ctx, slow, c, "a", reentrant.MinHold(time.Hour)), r.queue(r.ctx, c, c, "a")
		// If a request of the quitter's is still on its way, its reply brings a second cancel.
		trap, second := proxy.HoldRequest("cancel"), proxy.HoldRequest("cancel")
		defer second.Release()
		cancel()
		r.is(receive(r, quitter).err, context.Canceled)
		receive(r, trap.Sprung)
		r.ok(h.Unlock())
		equal(r, "the quitter's count", r.count("a", "quitter"), 1)
		trap.Release()
		r.granted(next)
	})
}

func TestTheLineSurvivesACrashedHolder(t *testing.T) {
	contract(t, func(r *rig) {
		crashing, c := r.client(), r.client()
		r.lock(r.ctx, crashing, "a", reentrant.Lease(shortLease))
		first, second := r.queue(r.ctx, c, c, "a"), r.queue(r.ctx, c, c, "a")
		r.ok(crashing.Close())
		r.ok(r.granted(first).Unlock())
		r.ok(r.granted(second).Unlock())
	})
}

// Were each dead waiter to cost even a second, this would outlast the test's patience.
func TestDeadWaitersExpireTogether(t *testing.T) {
	r := heavyRig(t)
	c := r.client()
	dead, proxy := r.proxied()
	_, h := r.lock(r.ctx, c, "a")
	for range 1000 {
		lockLater(r.ctx, dead, "a", reentrant.Label("a place of its own"))
	}
	r.awaitLine(c, "a", 1000)
	alive := r.queue(r.ctx, c, c, "a")
	proxy.Refuse()
	r.ok(h.Unlock())
	r.ok(r.granted(alive).Unlock())
	equal(r, "key exists", r.exists("a"), false)
}

func TestWaitersGetTheLockWhateverTheSubscriptionDoes(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		waiting, proxy := r.proxied()
		handOver := func(meddle func()) {
			r.Helper()
			_, h := r.lock(r.ctx, c, "a")
			waiter := r.queue(r.ctx, waiting, c, "a")
			meddle()
			r.ok(h.Unlock())
			r.ok(r.granted(waiter).Unlock())
		}
		trap := proxy.HoldRequest("subscribe")
		handOver(func() { receive(r, trap.Sprung) })
		trap.Release()
		r.awaitSubscribed(waiting)
		handOver(proxy.KillConnections)
		r.awaitSubscribed(waiting)

		again := proxy.LoseReply("subscribe")
		handOver(proxy.Deafen)
		receive(r, again.Sprung) // the dead subscription is noticed
		proxy.Refuse()
	})
}

func TestAReleaseBeforeTheSubscriptionIsNoticedPromptly(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		waiting, proxy := r.proxied()
		subscription := proxy.HoldRequest("subscribe")
		_, h := r.lock(r.ctx, c, "a")
		waiter := r.queue(r.ctx, waiting, c, "a")
		receive(r, subscription.Sprung)

		// The waiter polls once a second, so only the subscription can bring the lock sooner than that.
		poll := proxy.HoldReply("acquire")
		receive(r, poll.Sprung)
		polled := time.Now()
		poll.Release()
		r.ok(h.Unlock())
		subscription.Release()
		r.granted(waiter)
		if took := time.Since(polled); took > 800*time.Millisecond {
			r.Fatalf("the lock came after %v, as late as the next poll", took)
		}
	})
}

func TestOneSubscriptionServesAllNames(t *testing.T) {
	contract(t, func(r *rig) {
		holder, c := r.client(), r.client()
		for i := range 20 {
			r.lock(r.ctx, holder, fmt.Sprint(i))
			r.queue(r.ctx, c, holder, fmt.Sprint(i))
		}
		r.awaitListening(c)
		r.awaitSubscribed(holder)
		equal(r, "channels: one for each client, and the alarm", len(r.rdb.PubSubChannels(r.ctx, "*").Val()), 3)
		equal(r, "subscriptions", r.rdb.PubSubNumSub(r.ctx, "reentrant:alarm").Val()["reentrant:alarm"], 2)
	})
}

func TestAWaiterRidesOutAnOutage(t *testing.T) {
	r := realRig(t)
	holder := r.client(reentrant.WithRecovery(shortLease))
	c := r.client(reentrant.WithRecovery(shortLease))
	_, h := r.lock(r.ctx, holder, "a", reentrant.Lease(5*time.Second))
	waiter := r.queue(r.ctx, c, holder, "a")
	r.awaitListening(c)
	r.server.Kill()
	r.awaitOutageInLine(c)
	r.says(holder.Do(r.ctx, "a", nothing), "refused")
	r.ok(r.server.Restart())
	_ = h.Unlock() // it may or may not have outlasted the outage
	r.granted(waiter)
}

func TestAnOutageIsNeverBusy(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied()
		r.lock(r.ctx, r.client(), "a")
		inLine := r.queue(r.ctx, c, c, "a", reentrant.MaxWait(2*shortLease))
		r.awaitListening(c)
		proxy.BlackHole()
		brief, cancel := context.WithTimeout(r.ctx, 10*time.Millisecond)
		defer cancel()
		r.is(c.Do(brief, "a", nothing), context.DeadlineExceeded)
		for _, result := range []<-chan locked{
			inLine, lockLater(r.ctx, c, "a"), lockLater(r.ctx, c, "a", reentrant.MaxWait(0)),
			lockLater(r.ctx, c, "a", reentrant.MaxWait(time.Millisecond)),
		} {
			err := receive(r, result).err
			r.says(err, "no answer")
			r.is(err, os.ErrDeadlineExceeded)
		}
		r.ok(c.Close())
	})
}

// errgroup cancels its ctx with a sibling's error.
func TestACtxWhoseCauseIsErrBusyIsNotABusyLock(t *testing.T) {
	contract(t, func(r *rig) {
		c, proxy := r.proxied()
		trap := proxy.HoldRequest("acquire")
		ctx, cancel := context.WithCancelCause(r.ctx)
		result := lockLater(ctx, c, "a")
		receive(r, trap.Sprung)
		cancel(reentrant.ErrBusy)
		r.says(receive(r, result).err, "context canceled")
		trap.Release()
	})
}

func TestAShortLeaseKeepsItsTurnWithoutPubSub(t *testing.T) {
	r := realRig(t)
	r.ok(r.rdb.ACLSetUser(r.ctx, "default", "resetchannels").Err())
	c := r.client()
	_, h := r.lock(r.ctx, c, "a")
	first, second := r.queue(r.ctx, c, c, "a", reentrant.Lease(2*shortLease/3)), r.queue(r.ctx, c, c, "a")
	r.ok(h.Unlock())
	r.ok(r.granted(first).Unlock())
	r.granted(second)
}

func TestCloseLeavesAHandedOverHoldItsFullLease(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client(reentrant.WithLease(time.Hour))
		_, h := r.lock(r.ctx, r.client(), "a")
		waiter := r.queue(r.ctx, c, c, "a")
		r.awaitListening(c)
		r.ok(h.Unlock())
		r.granted(waiter)
		r.ok(c.Close())
		redistest.Eventually(r, "it has its lease", func() bool { return r.rdb.PTTL(r.ctx, "lock:a").Val() > time.Minute })
	})
}

func TestAMessageFromAFormerPrimaryGrantsNothing(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		waiting, proxy := r.proxied()
		r.lock(r.ctx, c, "other")
		r.queue(r.ctx, waiting, c, "other")
		r.awaitListening(waiting)
		_, first := r.lock(r.ctx, c, "a")

		reply := proxy.HoldReply("lock:a") // so the request will be sent again
		waiter := lockLater(r.ctx, waiting, "a")
		receive(r, reply.Sprung)
		r.ok(first.Unlock())
		r.ok(r.rdb.Del(r.ctx, "lock:a").Err()) // as a failover to a replica that lacks the hand-off
		_, rival := r.lock(r.ctx, c, "a")
		proxy.KillConnections()
		reply.Release()
		r.awaitLine(c, "a", 1)
		receive(r, proxy.LoseReply("lock:a").Sprung) // it still asks
		r.ok(rival.Unlock())
		equal(r, "the fence rose", r.granted(waiter).Fence() > rival.Fence(), true)
	})
}
