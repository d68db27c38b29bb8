package reentrant_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/protocol"
)

var ledgerKey = protocol.Prefix("lock:").LedgerKey(false, 0)

func evicting(policy string) []string { return []string{"maxmemory 8mb", "maxmemory-policy " + policy} }

// evict removes a lock's key, which is all that an eviction does.
func (r *rig) evict(name string) { equal(r, "keys removed", r.rdb.Del(r.ctx, "lock:"+name).Val(), 1) }

// fillCache writes a megabyte of keys that outlast any lock.
func (r *rig) fillCache(round int) {
	pipe, value := r.rdb.Pipeline(), strings.Repeat("x", 8<<10)
	for i := range 128 {
		pipe.Set(r.ctx, fmt.Sprint("cache:", round, ":", i), value, time.Hour)
	}
	_, _ = pipe.Exec(r.ctx) // a full server may refuse some
}

func TestAFullCacheGrantsNoHeldLockAgain(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"volatile-lru", "volatile-ttl", "allkeys-lru", "allkeys-random"} {
		t.Run(policy, func(t *testing.T) {
			r := realRig(t, evicting(policy)...)
			c, rival, holders := r.client(), r.client(), map[string]context.Context{}
			for _, name := range manyNames(20) {
				holders[name], _ = r.lock(r.ctx, c, name)
			}
			r.awaitSubscribed(c)
			evicted := 0
			for round := 0; round < 500 && evicted < 40 && len(holders) > 0; round++ {
				r.fillCache(round)
				for name, lockCtx := range holders {
					if r.exists(name) {
						continue
					}
					evicted++
					if try(r.ctx, rival, name) == nil {
						r.is(context.Cause(lockCtx), reentrant.ErrLost)
						delete(holders, name)
					}
				}
			}
			equal(r, "locks were evicted", evicted > 0, true)
			if strings.HasPrefix(policy, "volatile") {
				equal(r, "locks kept", len(holders), 20)
				for _, lockCtx := range holders {
					r.ok(context.Cause(lockCtx))
				}
			}
		})
	}
}

func TestAnEvictedLockStaysItsHolders(t *testing.T) {
	everywhere(t, func(d deployment) {
		c, rival, name := d.client(), d.client(), d.tag+"a"
		lockCtx, h := d.lock(d.ctx, c, name)
		d.evict(name)
		d.is(try(d.ctx, rival, name), reentrant.ErrBusy)
		d.awaitCount(name, h.Owner(), 1)

		waiter := d.queue(d.ctx, rival, c, name)
		d.evict(name) // with its line
		d.awaitLine(c, name, 1)
		d.ok(context.Cause(lockCtx))
		d.ok(h.Unlock())
		next := d.granted(waiter)
		d.evict(name)
		d.is(try(d.ctx, c, name), reentrant.ErrBusy)
		d.ok(next.Unlock())
		d.ok(try(d.ctx, c, name))
	}, evicting("volatile-lru")...)
}

func TestAnEvictedLockOfACutOffHolderEndsWithItsLease(t *testing.T) {
	r := realRig(t, evicting("volatile-lru")...)
	hook, renewed := renewals()
	c, proxy := r.proxied(hook)
	lockCtx, _ := r.lock(r.ctx, c, "a", reentrant.Lease(2*shortLease))
	r.awaitRenewals(renewed, 3)
	proxy.BlackHole()
	r.evict("a")
	r.takesOver(lockCtx, r.client(), "a")
}

func testAHolderHearsFirstWhenTheLedgerIsEvictedToo(t *testing.T) {
	r := realRig(t, evicting("allkeys-lru")...)
	for round := range 10 { // so that the server has evicted something
		r.fillCache(round)
	}
	r.ok(r.rdb.FlushAll(r.ctx).Err())
	c, rival := r.client(), r.client()
	r.ok(try(r.ctx, rival, "a"))
	lockCtx, _ := r.lock(r.ctx, c, "a")
	keptCtx, _ := r.lock(r.ctx, c, "kept")
	r.awaitSubscribed(c)
	r.ok(r.rdb.Del(r.ctx, "lock:a", ledgerKey).Err())
	r.ok(try(r.ctx, rival, "a"))
	r.is(context.Cause(lockCtx), reentrant.ErrLost)

	r.evict("kept") // its holder has listed it again
	r.is(try(r.ctx, rival, "kept"), reentrant.ErrBusy)
	r.ok(context.Cause(keptCtx))
}

func TestLocksAreListedWhenAServerBeginsToEvict(t *testing.T) {
	r := realRig(t, "maxmemory-policy volatile-lru")
	var log logBook
	lockCtx, h := r.lock(r.ctx, r.client(log.option()), "a")
	equal(r, "ledgers while there is no memory limit", r.rdb.Exists(r.ctx, ledgerKey).Val(), 0)
	equal(r, "warnings while there is no memory limit", log.count("evict"), 0)

	r.ok(r.rdb.ConfigSet(r.ctx, "maxmemory", "1gb").Err())
	r.awaitLog(&log, "may evict")
	r.poll("the lock is listed", func() bool { return r.rdb.HExists(r.ctx, ledgerKey, "lock:a").Val() })
	r.evict("a")
	r.is(try(r.ctx, r.client(), "a"), reentrant.ErrBusy)
	r.awaitCount("a", h.Owner(), 1)
	r.ok(context.Cause(lockCtx))
}

func TestTheLedgerIsSweptOfHoldersThatDied(t *testing.T) {
	r := realRig(t, evicting("volatile-lru")...)
	dying := r.client(reentrant.WithLease(2 * shortLease))
	for _, name := range manyNames(300) {
		r.lock(r.ctx, dying, name)
	}
	equal(r, "lines, with the header", r.rdb.HLen(r.ctx, ledgerKey).Val(), 301)
	r.ok(dying.Close())

	c := r.client()
	_, h := r.lock(r.ctx, c, "alive")
	r.poll("only the live lock is listed", func() bool {
		return errors.Is(try(r.ctx, c, "alive"), reentrant.ErrBusy) && r.rdb.HLen(r.ctx, ledgerKey).Val() == 2
	})
	r.ok(h.Unlock())
	equal(r, "lines, with the header", r.rdb.HLen(r.ctx, ledgerKey).Val(), 1)
}
