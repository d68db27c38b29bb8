package reentrant_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// manyReaders is more than two of Inspect's pages.
const manyReaders = 450

// fillWithReaders returns the holds of manyReaders readers of "a", by their owners.
func (r *rig) fillWithReaders() map[reentrant.Owner]*reentrant.Hold {
	c, holds := r.client(), make([]*reentrant.Hold, manyReaders)
	var readers errgroup.Group
	for i := range holds {
		readers.Go(func() (err error) {
			// The script ends each answer with a newline, and starts one with $ to give its length.
			ctx := reentrant.WithOwner(r.ctx, reentrant.Owner("\n$7 reader "+strconv.Itoa(i)+"\n"))
			_, holds[i], err = c.Lock(ctx, "a", reentrant.Shared())
			return err
		})
	}
	r.ok(readers.Wait())
	byOwner := map[reentrant.Owner]*reentrant.Hold{}
	for _, h := range holds {
		byOwner[h.Owner()] = h
	}
	return byOwner
}

func TestInspectReadsALargeLockInPages(t *testing.T) {
	contract(t, func(r *rig) {
		holds := r.fillWithReaders()
		c, trips := r.counted()
		r.queue(r.ctx, r.client(), c, "a")

		trips.Store(0)
		state := r.inspect(c, "a")
		equal(r, "round trips", trips.Load(), 3)
		equal(r, "waiters", len(state.Waiters), 1)
		equal(r, "holders", len(state.Holders), manyReaders)
		for _, h := range state.Holders {
			equal(r, "fence", h.Fence, holds[h.Owner].Fence())
		}
	})
}

func TestInspectTakesLargerPagesOverASlowNetwork(t *testing.T) {
	r := realRig(t)
	r.fillWithReaders()
	rdb := redistest.Client(t, r.addr)
	trips := countTrips(rdb)
	rdb.AddHook(pipelineHook(func([]redis.Cmder) {
		if trips.Load() == 1 {
			time.Sleep(1100 * time.Millisecond) // the first round trip's delay
		}
	}))
	equal(r, "holders", len(r.inspect(clientOn(t, rdb), "a").Holders), manyReaders)
	equal(r, "round trips", trips.Load(), 2)
}

func TestInspectStartsOverWhenItsBookmarkLeaves(t *testing.T) {
	contract(t, func(r *rig) {
		holds := r.fillWithReaders()
		second := holds[r.inspect(r.client(), "a").Holders[200].Owner]

		rdb := redistest.Client(r.T, r.addr)
		var calls int
		rdb.AddHook(pipelineHook(func([]redis.Cmder) {
			if calls++; calls == 2 {
				if err := second.Unlock(); err != nil {
					r.Error(err)
				}
			}
		}))
		equal(r, "holders", len(r.inspect(clientOn(r.T, rdb), "a").Holders), manyReaders-1)
	})
}

// Between two pages, the line moves on so far that the second would begin with the new holder.
func TestInspectNeverShowsTwoExclusiveHolders(t *testing.T) {
	r := realRig(t)
	c := r.client()
	_, holder := r.lock(r.ctx, c, "a")
	ctx, stop := context.WithCancel(r.ctx)
	turns := make(chan locked, 210)
	var line sync.WaitGroup
	defer line.Wait()
	defer stop()
	for range cap(turns) {
		line.Go(func() { turns <- <-lockLater(ctx, c, "a") })
	}
	r.awaitLine(c, "a", cap(turns))

	rdb := redistest.Client(t, r.addr)
	var calls int
	rdb.AddHook(pipelineHook(func([]redis.Cmder) {
		if calls++; calls != 2 {
			return
		}
		for range 200 {
			if err := holder.Unlock(); err != nil {
				r.Error(err)
				return
			}
			holder = (<-turns).hold
		}
	}))
	state := r.inspect(clientOn(t, rdb), "a")
	equal(r, "holders and waiters", fmt.Sprint(len(state.Holders), len(state.Waiters)), "1 10")
}

func TestManyInspectionsShareACallOrWaitForTheNext(t *testing.T) {
	r := realRig(t)
	r.fillWithReaders()
	c := r.client()
	var inspectors errgroup.Group
	for range 64 {
		inspectors.Go(func() error {
			state, err := c.Inspect(r.ctx, "a")
			if err == nil && len(state.Holders) != manyReaders {
				err = fmt.Errorf("%d holders", len(state.Holders))
			}
			return err
		})
	}
	r.ok(inspectors.Wait())
}

func TestForceUnlockRemovesManyHoldersInSeveralCalls(t *testing.T) {
	contract(t, func(r *rig) {
		r.fillWithReaders()
		c, trips := r.counted()
		writer := r.queue(r.ctx, r.client(), c, "a")

		trips.Store(0)
		r.ok(c.ForceUnlock(r.ctx, "a"))
		if trips.Load() < manyReaders/60 {
			r.Fatalf("%d holders went in %d round trips, so one of those stalled Redis", manyReaders, trips.Load())
		}
		h := r.granted(writer)
		equal(r, "the only holder", r.inspect(c, "a").Holders[0].Owner, h.Owner())
	})
}
