package reentrant_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/redistest"
)

func manyNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("name-%04d", i)
	}
	return names
}

func TestDoAllHoldsEveryNameOnce(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		lockCtx, outer := r.lock(r.ctx, c, "b")
		names := []string{"c", "a", "b", "a"}
		r.ok(c.DoAll(lockCtx, names, func(ctx context.Context) error {
			for name, count := range map[string]int{"a": 1, "b": 2, "c": 1} {
				h, _ := c.Held(ctx, name)
				equal(r, "count of "+name, r.count(name, h.Owner()), count)
				r.is(try(r.ctx, c, name), reentrant.ErrBusy)
			}
			return c.DoAll(ctx, names, nothing)
		}))
		equal(r, "the caller's slice", fmt.Sprint(names), "[c a b a]")
		equal(r, "count of b", r.count("b", outer.Owner()), 1)
		equal(r, "key exists", r.exists("a") || r.exists("c"), false)
	})
}

func TestDoAllTakesFreeNamesInOneRoundTrip(t *testing.T) {
	contract(t, func(r *rig) {
		c, trips := r.counted()
		r.ok(c.DoAll(r.ctx, manyNames(100), nothing))
		equal(r, "round trips", trips.Load(), 2)
	})
}

func TestDoAllTakesAThousandNames(t *testing.T) {
	r := heavyRig(t)
	c := r.client()
	r.ok(c.DoAll(r.ctx, manyNames(1000), func(ctx context.Context) error {
		equal(r, "keys", r.lockKeys(), 1000)
		return c.DoAll(ctx, manyNames(1000), nothing)
	}))
	equal(r, "keys", r.lockKeys(), 0)
}

func TestDoAllThatFailsUndoesOnlyItsOwnLevels(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		r.lock(r.ctx, c, "c")
		lockCtx, outer := r.lock(r.ctx, c, "b")
		for _, wait := range []time.Duration{0, shortLease} {
			err := c.DoAll(lockCtx, []string{"a", "b", "c", "d"}, func(context.Context) error { panic("ran") },
				reentrant.MaxWait(wait), reentrant.MinHold(time.Hour), reentrant.Lease(time.Hour))
			r.is(err, reentrant.ErrBusy)
			var lockErr *reentrant.Error
			errors.As(err, &lockErr)
			equal(r, "name", lockErr.Name, "c")
			r.awaitGone("a")
			r.awaitGone("d")
			r.ok(try(lockCtx, c, "b"))
			equal(r, "count of b", r.count("b", outer.Owner()), 1)
		}
	})
}

func TestDoAllWaitsWithOnlyEarlierNames(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		_, h := r.lock(r.ctx, c, "b")
		done := make(chan error)
		go func() { done <- c.DoAll(r.ctx, []string{"c", "b", "a"}, nothing) }()
		r.awaitLine(c, "b", 1)
		r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)
		r.ok(c.Do(r.ctx, "c", nothing))
		r.ok(h.Unlock())
		r.ok(receive(r, done))
	})
}

func TestDoAllInAnyOrderDoesNotDeadlock(t *testing.T) {
	contract(t, func(r *rig) {
		var sections [5]section
		var workers errgroup.Group
		for seed := range uint64(8) {
			c, random := r.client(), rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // seeded on purpose
			workers.Go(func() (err error) {
				for round := 0; round < 8 && err == nil; round++ {
					picked := random.Perm(len(sections))
					err = c.DoAll(r.ctx, []string{fmt.Sprint(picked[0]), fmt.Sprint(picked[1]), fmt.Sprint(picked[2])},
						func(ctx context.Context) (err error) {
							sections[picked[0]].visit(func() { sections[picked[1]].visit(func() { err = r.rdb.Ping(ctx).Err() }) })
							return err
						})
				}
				return err
			})
		}
		r.ok(workers.Wait())
		for i := range sections {
			equal(r, "most inside", sections[i].most.Load(), 1)
		}
	})
}

func TestLosingOneNameCancelsDoAll(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client(reentrant.WithLease(shortLease))
		err := c.DoAll(r.ctx, []string{"a", "b", "c"}, func(ctx context.Context) error {
			r.ok(try(r.ctx, c, "a", reentrant.Shared()))
			r.ok(r.rdb.Del(ctx, "lock:b").Err())
			r.ends(ctx, reentrant.ErrLost)
			return nil
		}, reentrant.Shared())
		r.is(err, reentrant.ErrLost)
		r.says(err, `"b"`)
		equal(r, "key exists", r.exists("a") || r.exists("c"), false)
	})
}

func TestMinHoldWaitsUntilDoAllHasEveryName(t *testing.T) {
	contract(t, func(r *rig) {
		hook, renewed := renewals()
		c := r.client(hook, reentrant.WithLease(shortLease))
		_, h := r.lock(r.ctx, r.client(), "b")
		done := make(chan error)
		go func() { done <- c.DoAll(r.ctx, []string{"a", "b"}, nothing, reentrant.MinHold(time.Hour)) }()
		r.awaitRenewals(renewed, 2)
		equal(r, "a crash now costs only a lease", r.rdb.PTTL(r.ctx, "lock:a").Val() <= shortLease, true)
		r.ok(h.Unlock())
		r.ok(receive(r, done))
		r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)
	})
}

// With so many names the first is asked for alone. Here it seems to have just been taken, which is worth a
// short wait, and then to have been granted and evicted, so that the attempt begins again.
func TestDoAllDoesNotSkipAFirstNameWhoseGrantWasVoid(t *testing.T) {
	contract(t, func(r *rig) {
		names, rdb, replies := manyNames(protocol.CallWeight), redistest.Client(r, r.addr), make(chan string, 2)
		rdb.AddHook(anyPipeline(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
			err := next(ctx, cmds)
			if cmd, ok := cmds[0].(interface{ SetVal(string) }); ok && len(replies) > 0 && slices.Contains(cmds[0].Args(), "acquire") {
				cmd.SetVal(<-replies)
			}
			return err
		}))
		c := clientOn(r, rdb)
		r.lock(r.ctx, r.client(), names[0])
		lockCtx, _ := r.lock(r.ctx, c, names[1])
		replies <- "busy 0\n"
		replies <- "evicted\n"
		r.is(c.DoAll(lockCtx, names, nothing, reentrant.MaxWait(0)), reentrant.ErrBusy)
	})
}
