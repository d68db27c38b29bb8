package reentrant_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/redistest"
)

// burst leaves c with many idle connections.
func (r *rig) burst(c *reentrant.Client, proxy *faultproxy.Proxy) {
	proxy.Delay(20 * time.Millisecond)
	var callers sync.WaitGroup
	for _, name := range manyNames(16) {
		callers.Go(func() {
			for range 3 {
				if err := c.Do(r.ctx, name, nothing); err != nil {
					r.Error(err)
				}
			}
		})
	}
	callers.Wait()
	proxy.Delay(0)
}

func TestAHolderFollowsAnAddressThatMoves(t *testing.T) {
	r := realRig(t)
	replica, _ := r.replica()
	hook, renewed := renewals()
	c, address := r.proxied(hook, reentrant.WithLease(9*time.Second))
	lockCtx, h := r.lock(r.ctx, c, "a")
	r.burst(c, address)
	replica.promote()
	address.Retarget(replica.addr)

	rival := replica.client()
	r.is(try(r.ctx, rival, "a"), reentrant.ErrBusy) // and no recovery, since the grants were confirmed
	r.lock(r.ctx, rival, "b")
	r.keptOut(c, "b")
	for len(renewed) > 0 {
		<-renewed
	}
	r.awaitRenewals(renewed, 1)
	r.ok(context.Cause(lockCtx))
	r.ok(h.Unlock())
	r.ok(try(r.ctx, rival, "a"))
}

func TestConnectionsThatANATForgotCostOnlyADelay(t *testing.T) {
	r := realRig(t)
	hook, renewed := renewals()
	c, nat := r.proxied(hook)
	r.burst(c, nat)
	_, released := r.lock(r.ctx, c, "released")
	lockCtx, _ := r.lock(r.ctx, c, "kept", reentrant.Lease(5*time.Second))
	nat.Deafen()
	locking := lockLater(r.ctx, c, "new")
	r.ok(released.Unlock())
	r.granted(locking)
	r.awaitRenewals(renewed, 2)
	r.ok(context.Cause(lockCtx))
}

func TestConnectionsToADemotedPrimaryCostOnlyADelay(t *testing.T) {
	r := realRig(t)
	replica, _ := r.replica()
	c, address := r.proxied()
	r.burst(c, address)
	_, released := r.lock(r.ctx, c, "released")
	lockCtx, kept := r.lock(r.ctx, c, "kept", reentrant.Lease(5*time.Second))
	replica.promote()
	r.follow(replica)
	address.Retarget(replica.addr)
	r.lock(r.ctx, c, "new")
	r.ok(released.Unlock())
	equal(r, "the released lock exists", replica.exists("released"), false)
	r.ok(context.Cause(lockCtx))
	r.ok(kept.Unlock())
}

// follow makes the rig's server a replica of another's.
func (r *rig) follow(primary *rig) {
	host, port, _ := strings.Cut(primary.addr, ":")
	r.ok(r.rdb.ReplicaOf(r.ctx, host, port).Err())
}

// anyPipeline is a hook that takes the place of every pipeline.
type anyPipeline func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error

func (anyPipeline) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (anyPipeline) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h anyPipeline) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { return h(ctx, cmds, next) }
}

// Once an address has moved, a pool has connections to both servers. If the former primary got the new
// one's record, it would expect no replica, and go on granting.
func TestARecordIsNotWrittenToAnotherServer(t *testing.T) {
	r := realRig(t)
	replica, _ := r.replica()
	first := r.client()
	r.ok(try(r.ctx, first, "a"))
	r.ok(first.Close())
	replica.promote()

	rdb := replica.server.Client(t)
	var strayed atomic.Bool
	rdb.AddHook(anyPipeline(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
		if slices.Contains(cmds[0].Args(), "swap") && strayed.CompareAndSwap(false, true) {
			return r.rdb.Process(ctx, cmds[0])
		}
		return next(ctx, cmds)
	}))
	r.ok(try(r.ctx, clientOn(t, rdb), "a"))
	equal(r, "a write went to the former primary", strayed.Load(), true)
	record, _ := protocol.ParseRecord(r.rdb.Get(r.ctx, protocol.Prefix("lock:").RecordKey(0)).Val())
	equal(r, "replicas that it expects", record.Replicas, 1)
}

// A replica refuses the write by which a client learns whether it is behind a sharding proxy.
func TestAClientThatFirstMeetsAReplicaStillNoticesARestart(t *testing.T) {
	r := realRig(t)
	address := faultproxy.Start(t, redistest.Start(t, "replicaof "+strings.Replace(redistest.Start(t).Addr, ":", " ", 1)).Addr)
	c := clientOn(t, redistest.Client(t, address.Addr), shortRecovery)
	r.says(try(r.ctx, c, "a"), "READONLY")
	address.Retarget(r.addr)
	r.ok(c.Do(r.ctx, "a", nothing))
	r.ok(r.rdb.Save(r.ctx).Err())
	r.ok(r.server.Restart())
	r.is(try(r.ctx, c, "a"), reentrant.ErrRecovering)
}
