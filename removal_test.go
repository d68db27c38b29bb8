package reentrant_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
)

// hourLease keeps a renewal from being what tells the holder.
var hourLease = reentrant.WithLease(time.Hour)

func testAHolderHearsOfARemovalFirst(t *testing.T) {
	everywhere(t, func(d deployment) {
		operator := d.client()
		for what, remove := range map[string]func(name string) error{
			"FLUSHALL":    func(string) error { return d.rdb.FlushAll(d.ctx).Err() },
			"FLUSHDB":     func(string) error { return d.rdb.FlushDB(d.ctx).Err() },
			"ForceUnlock": func(name string) error { return operator.ForceUnlock(d.ctx, name) },
		} {
			name, c := d.tag+what, d.client(hourLease)

			// The client has not subscribed yet.
			lockCtx, _ := d.lock(d.ctx, c, name)
			d.ok(remove(name))
			d.ok(try(d.ctx, operator, name))
			d.is(context.Cause(lockCtx), reentrant.ErrLost)

			lockCtx, _ = d.lock(d.ctx, c, name)
			d.awaitSubscribed(c)
			d.ok(remove(name))
			d.ok(try(d.ctx, d.client(), name))
			d.is(context.Cause(lockCtx), reentrant.ErrLost)

			lockCtx, _ = d.lock(d.ctx, c, name)
			heard := make(chan error, 1)
			go func() {
				heard <- operator.Do(d.ctx, name, func(context.Context) error { return context.Cause(lockCtx) })
			}()
			d.awaitLine(c, name, 1)
			d.ok(remove(name))
			d.is(receive(d.rig, heard), reentrant.ErrLost)
		}
	})
}

// A new client waits for the replica before it raises the alarm. That must not use up the quiet time.
func testAHolderHearsOfAFlushFirstWhileAReplicaIsSilent(t *testing.T) {
	r := realRig(t)
	_, link := r.replica()
	c, proxy := r.proxied(hourLease, reentrant.WithReplicas(0))
	lockCtx, _ := r.lock(r.ctx, c, "a")
	r.awaitSubscribed(c)
	link.BlackHole()
	beat := proxy.HoldReply("check")
	receive(r, beat.Sprung) // the next is half a second away
	r.ok(r.rdb.FlushAll(r.ctx).Err())
	proxy.Delay(5 * time.Millisecond)
	beat.Release()
	r.ok(try(r.ctx, r.client(), "a"))
	r.is(context.Cause(lockCtx), reentrant.ErrLost)
}

func TestARawDeleteIsNoticedWithoutARenewal(t *testing.T) {
	r := realRig(t)
	c := r.client(hourLease)
	var holders []context.Context
	for _, name := range manyNames(256) {
		lockCtx, _ := r.lock(r.ctx, c, name)
		holders = append(holders, lockCtx)
	}
	r.awaitSubscribed(c)
	deleted := manyNames(256)[200]
	r.ok(r.rdb.Del(r.ctx, "lock:"+deleted).Err())
	r.ok(try(r.ctx, r.client(), deleted))
	r.ends(holders[200], reentrant.ErrLost)
	r.ok(context.Cause(holders[199]))
}

func TestAHolderThatMayNotSubscribeStillHears(t *testing.T) {
	r := realRig(t)
	c := clientOn(t, r.as(r.addr, allBut("resetchannels")...), hourLease)
	lockCtx, _ := r.lock(r.ctx, c, "a")
	r.ok(r.rdb.FlushAll(r.ctx).Err())
	r.ends(lockCtx, reentrant.ErrLost)
}

// Such a re-entry would come after the alarm, and so be removed without hearing of it.
func TestAnOwnerCannotReenterAHoldThatIsBeingRemoved(t *testing.T) {
	r := realRig(t)
	owned, operator, other := reentrant.WithOwner(r.ctx, "job"), r.client(), r.client(hourLease)
	lockCtx, first := r.lock(owned, r.client(hourLease), "a")
	forced := make(chan error, 1)
	go func() { forced <- operator.ForceUnlock(r.ctx, "a") }()
	receive(r, lockCtx.Done())
	_, second := r.lock(owned, other, "a")
	r.ok(receive(r, forced))
	if second.Fence() <= first.Fence() {
		t.Fatalf("fence %d re-entered the removed hold of fence %d", second.Fence(), first.Fence())
	}
}

// ForceUnlock need not wait if every holder is its own client's. Another may re-enter just after it has looked.
func testForceUnlockWaitsForAnOwnerThatReenteredMeanwhile(t *testing.T) {
	r := realRig(t)
	owned := reentrant.WithOwner(r.ctx, "job")
	operator, operatorLink := r.proxied(hourLease)
	other, otherLink := r.proxied(hourLease)
	r.lock(owned, operator, "a")
	r.lock(r.ctx, other, "b")
	r.awaitSubscribed(other)
	revoke := operatorLink.HoldRequest("revoke")
	forced := make(chan error, 1)
	go func() { forced <- operator.ForceUnlock(r.ctx, "a") }()
	receive(r, revoke.Sprung)
	lockCtx, _ := r.lock(owned, other, "a")
	otherLink.Delay(5 * time.Millisecond)
	revoke.Release()
	r.ok(receive(r, forced))
	r.is(context.Cause(lockCtx), reentrant.ErrLost)
}

// On a busy machine, each further round trip would use up some of the holder's head start.
func TestAHolderBelievesTheFirstReplyThatShowsARemoval(t *testing.T) {
	t.Parallel()
	check := func(r *rig, remove func() error) {
		rdb, stall := r.server.Client(r), make(chan struct{})
		defer close(stall)
		var shown atomic.Bool
		rdb.AddHook(anyPipeline(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
			if shown.Load() {
				<-stall
			}
			err := next(ctx, cmds)
			if strings.HasPrefix(replyOf(cmds[0]), "gone") {
				shown.Store(true)
			}
			return err
		}))
		c := clientOn(r, rdb, hourLease)
		lockCtx, _ := r.lock(r.ctx, c, "a")
		r.awaitSubscribed(c)
		r.ok(remove())
		r.ends(lockCtx, reentrant.ErrLost)
	}
	t.Run("FLUSHALL", func(t *testing.T) {
		r := realRig(t)
		check(r, func() error { return r.rdb.FlushAll(r.ctx).Err() })
	})
	t.Run("ForceUnlock with a replica", func(t *testing.T) {
		r := realRig(t)
		r.server.StartReplica(t)
		check(r, func() error { return r.client().ForceUnlock(r.ctx, "a") })
	})
}

func replyOf(cmd redis.Cmder) string {
	if text, ok := cmd.(interface{ Val() string }); ok {
		return text.Val()
	}
	return ""
}

// A poll renews the waiter's place, the lock is handed to it, and a flush follows. The round trip has seen
// the flush, so the poll is sent again. The notice of the hand-off is then worth nothing.
func TestANoticeFromBeforeAFlushGrantsNothing(t *testing.T) {
	r := realRig(t)
	rdb, polled, resume := r.server.Client(t), make(chan struct{}), make(chan struct{})
	var armed atomic.Bool
	rdb.AddHook(anyPipeline(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
		if !slices.Contains(cmds[0].Args(), "acquire") || !armed.CompareAndSwap(true, false) {
			return next(ctx, cmds)
		}
		err := next(ctx, cmds[:1])
		close(polled)
		select {
		case <-resume:
		case <-r.ctx.Done():
		}
		return errors.Join(err, next(ctx, cmds[1:]))
	}))
	c, rival := clientOn(t, rdb), r.client()
	_, first := r.lock(r.ctx, rival, "a")
	waiter := r.queue(r.ctx, c, rival, "a")
	r.awaitSubscribed(c)
	armed.Store(true)
	receive(r, polled)
	r.ok(first.Unlock())
	r.ok(r.rdb.FlushAll(r.ctx).Err())
	_, second := r.lock(r.ctx, rival, "a")
	close(resume)

	r.poll("the waiter has asked again", func() bool { return len(waiter) > 0 || len(r.inspect(rival, "a").Waiters) > 0 })
	r.ok(second.Unlock())
	equal(r, "the waiter's fence is the newest", r.granted(waiter).Fence() > second.Fence(), true)
}
