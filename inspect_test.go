package reentrant_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/internal/slot"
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
	heavyContract(t, func(r *rig) {
		holds := r.fillWithReaders()
		c, trips := r.counted()
		r.queue(r.ctx, r.client(), c, "a")

		trips.Store(0)
		state := r.inspect(c, "a")
		equal(r, "several round trips", trips.Load() > 1, true)
		equal(r, "waiters", len(state.Waiters), 1)
		equal(r, "holders", len(state.Holders), manyReaders)
		for _, h := range state.Holders {
			equal(r, "fence", h.Fence, holds[h.Owner].Fence())
		}
	})
}

// betweenPages returns a client that calls meddle once, before it asks for its second page.
func (r *rig) betweenPages(meddle func()) *reentrant.Client {
	rdb := redistest.Client(r.T, r.addr)
	trips := countTrips(rdb)
	once := sync.OnceFunc(meddle)
	rdb.AddHook(pipelineHook(func([]redis.Cmder) {
		if trips.Load() > 1 {
			once()
		}
	}))
	return clientOn(r.T, rdb)
}

func TestPagesGrowOverASlowNetwork(t *testing.T) {
	r := heavyRig(t)
	r.fillWithReaders()
	c := r.betweenPages(func() { time.Sleep(1100 * time.Millisecond) }) // one round trip's delay
	r.ok(r.rdb.ConfigSet(r.ctx, "slowlog-log-slower-than", "0").Err())
	r.ok(r.rdb.ConfigSet(r.ctx, "slowlog-max-len", "100000").Err())

	equal(r, "holders", len(r.inspect(c, "a").Holders), manyReaders)
	asksForMore := func(entry redis.SlowLog) bool { return strings.HasPrefix(entry.Args[len(entry.Args)-1], "400 ") }
	equal(r, "a page was larger", slices.ContainsFunc(r.rdb.SlowLogGet(r.ctx, -1).Val(), asksForMore), true)
}

func TestInspectStartsOverWhenItsBookmarkLeaves(t *testing.T) {
	heavyContract(t, func(r *rig) {
		holds := r.fillWithReaders()
		bookmarked := holds[r.inspect(r.client(), "a").Holders[200].Owner]
		c := r.betweenPages(func() { _ = bookmarked.Unlock() })
		equal(r, "holders", len(r.inspect(c, "a").Holders), manyReaders-1)
	})
}

// Between two pages, the line moves on so far that the second would begin with the new holder.
func TestInspectNeverShowsTwoExclusiveHolders(t *testing.T) {
	r := heavyRig(t)
	c := r.client()
	_, holder := r.lock(r.ctx, c, "a")
	turns := make(chan locked, 210)
	for range cap(turns) {
		go func() { turns <- <-lockLater(r.ctx, c, "a", reentrant.Label("a place of its own")) }()
	}
	r.awaitLine(c, "a", cap(turns))

	state := r.inspect(r.betweenPages(func() {
		for range 200 {
			_ = holder.Unlock()
			holder = (<-turns).hold
		}
	}), "a")
	equal(r, "holders and waiters", fmt.Sprint(len(state.Holders), len(state.Waiters)), "1 10")
}

func TestManyInspectionsShareACallOrWaitForTheNext(t *testing.T) {
	r := heavyRig(t)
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
	heavyContract(t, func(r *rig) {
		r.fillWithReaders()
		c, trips := r.counted()
		writer := r.queue(r.ctx, r.client(), c, "a")

		trips.Store(0)
		r.ok(c.ForceUnlock(r.ctx, "a"))
		if trips.Load() < 6 { // at least 2 to list them and 4 to remove them, even with pages that grow
			r.Fatalf("%d holders went in %d round trips, so one of those stalled Redis", manyReaders, trips.Load())
		}
		h := r.granted(writer)
		equal(r, "the only holder", r.inspect(c, "a").Holders[0].Owner, h.Owner())
	})
}

func TestForceUnlockGetsThroughManyHoldersWhileTheirSlotMigrates(t *testing.T) {
	r, cluster := clusterRig(t, false)
	c, name := clientOn(t, cluster.Client(t), reentrant.WithLease(time.Hour)), nameOnShard(0)
	for range 1000 {
		r.lock(r.ctx, c, name, reentrant.Shared())
	}
	source, target, s := cluster.Servers[0].Client(t), cluster.Servers[1].Client(t), int(slot.Of(name))
	r.ok(source.Del(r.ctx, slot.Tagged("lock:reentrant.fence", slot.Of(name))).Err()) // as if it had moved already
	r.beginMigration(s, source, target)

	r.ok(c.ForceUnlock(r.ctx, name))
	equal(r, "keys left", source.ClusterCountKeysInSlot(r.ctx, s).Val(), 0)
}
