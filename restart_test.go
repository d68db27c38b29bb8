package reentrant_test

import (
	"context"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

const recoveryLine = "may have forgotten locks, so it grants none until"

func TestAHolderKeepsItsLockThroughARestart(t *testing.T) {
	everywhere(t, func(d deployment) {
		name, rival := d.tag+"a", d.client(shortRecovery)
		c := d.client(shortRecovery)
		lockCtx, h := d.lock(d.ctx, c, name)
		waiter := d.queue(d.ctx, rival, c, name)
		d.ok(d.server.Restart())

		d.keptOut(rival, name)
		d.keptOut(d.client(shortRecovery), name)
		d.ok(context.Cause(lockCtx))
		equal(d.rig, "fence", d.inspect(c, name).Fence, h.Fence())
		equal(d.rig, "results for the waiter", len(waiter), 0)
		d.ok(h.Unlock())
		equal(d.rig, "the fence rose", d.granted(waiter).Fence() > h.Fence(), true)
	})
}

func TestARecoveryIsExplainedAndLoggedOnce(t *testing.T) {
	r := realRig(t)
	var log logBook
	c := r.client(shortRecovery, log.option())
	r.ok(try(r.ctx, c, "a"))
	r.ok(r.server.Restart())

	err := try(r.ctx, c, "a")
	r.is(err, reentrant.ErrRecovering)
	r.says(err, "for another ")
	r.is(c.Do(r.ctx, "a", nothing, reentrant.MaxWait(300*time.Millisecond)), reentrant.ErrRecovering)
	r.is(try(r.ctx, r.client(shortRecovery), "a"), reentrant.ErrRecovering) // it never saw the old server
	r.ok(c.Do(r.ctx, "a", nothing))
	equal(r, "lines", log.count(recoveryLine), 1)
	equal(r, "keys", r.lockKeys(), 0)
}

// The rival's own lease is shorter than the holder's.
func TestARecoveryOutlastsAHolderThatCannotComeBack(t *testing.T) {
	r := realRig(t)
	c, proxy := r.proxied(reentrant.WithLease(shortLease))
	lockCtx, _ := r.lock(r.ctx, c, "a", reentrant.Lease(4*time.Second))
	rival := r.client(reentrant.WithLease(shortLease))
	r.is(try(r.ctx, rival, "a"), reentrant.ErrBusy)
	proxy.BlackHole()
	r.ok(r.server.Restart())
	r.takesOver(lockCtx, rival, "a")
}

func TestAHolderIsPutBackOverAnOlderOneFromASnapshot(t *testing.T) {
	everywhere(t, func(d deployment) {
		name, c := d.tag+"a", d.client(shortRecovery)
		_, old := d.lock(d.ctx, c, name)
		d.ok(d.rdb.Save(d.ctx).Err())
		d.ok(old.Unlock())
		lockCtx, h := d.lock(d.ctx, c, name)
		free, _ := d.lock(d.ctx, c, d.tag+"free in the snapshot")
		d.ok(d.server.Restart())

		d.keptOut(d.client(shortRecovery), d.tag+"free in the snapshot")
		d.ok(context.Cause(free))
		d.ok(context.Cause(lockCtx))
		equal(d.rig, "fence", d.inspect(c, name).Fence, h.Fence())
		equal(d.rig, "the old holder's count", d.count(name, old.Owner()), 0)
	})
}

func TestAHoldOutlivesTheTTLThatASnapshotHasForIt(t *testing.T) {
	r := realRig(t)
	c := r.client(shortRecovery)
	lockCtx, _ := r.lock(r.ctx, c, "a")
	// As if the snapshot were from several renewals ago.
	r.ok(r.rdb.PExpire(r.ctx, "lock:a", 2*time.Second).Err())
	r.ok(r.rdb.Save(r.ctx).Err())
	r.ok(r.server.Restart())
	r.keptOut(r.client(shortRecovery), "a")
	r.ok(context.Cause(lockCtx))
}

func TestACountThatChangedAfterTheSnapshotIsPutBack(t *testing.T) {
	r := realRig(t)
	c := r.client(shortRecovery)
	lockCtx, h := r.lock(r.ctx, c, "a", reentrant.Lease(time.Hour))
	r.ok(r.rdb.Save(r.ctx).Err())
	r.lock(lockCtx, c, "a")
	r.ok(r.server.Restart())
	r.awaitCount("a", h.Owner(), 2)
}

// After enough failed dials, go-redis's pools try only once a second. A new client does not wait that long.
func TestAHolderReportsARestartAfterALongOutageInTime(t *testing.T) {
	r := realRig(t)
	options, _ := r.smallestPools()
	rdb := redistest.Closing(t, redis.NewClient(options))
	c := clientOn(t, rdb, shortRecovery)
	lockCtx, _ := r.lock(r.ctx, c, "a")
	r.awaitSubscribed(c)
	r.server.Kill()
	for range 4 {
		r.says(try(r.ctx, c, "b"), "refused")
	}
	r.ok(r.server.Restart())
	r.keptOut(r.client(shortRecovery), "a")
	r.ok(context.Cause(lockCtx))
}

func TestAnUnlockDuringARecoveryIsNoLoss(t *testing.T) {
	r := realRig(t)
	c := r.client(shortRecovery)
	r.ok(c.Do(r.ctx, "a", func(context.Context) error { return r.server.Restart() }))
	r.ok(c.Do(r.ctx, "a", nothing, reentrant.MaxWait(10*time.Second))) // sooner than a leftover would expire
}

func TestAServerWithNoPastGrantsItsFirstTry(t *testing.T) {
	r := realRig(t)
	var log logBook
	c := r.client(log.option())
	r.ok(try(r.ctx, c, "a"))
	r.ok(c.Close())
	equal(r, "lines in the log", log.count("\n"), 0)
}

func TestMiniredisNeverRecovers(t *testing.T) {
	t.Parallel()
	m := miniredis.RunT(t)
	r := newRig(t, m.Addr(), nil)
	c := r.client(reentrant.WithLease(time.Hour))
	for what, remove := range map[string]func(){
		"delete":  func() { m.Del("lock:delete") },
		"flush":   m.FlushAll,
		"advance": func() { m.FastForward(time.Hour) },
	} {
		lockCtx, _ := r.lock(r.ctx, c, what)
		remove()
		r.ok(try(r.ctx, c, what))
		r.ends(lockCtx, reentrant.ErrLost)
	}
}
