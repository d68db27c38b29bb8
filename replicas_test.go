package reentrant_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/redistest"
)

// replica starts a replica of the rig's server, whose link to it the proxy can cut.
func (r *rig) replica() (*rig, *faultproxy.Proxy) {
	link := faultproxy.Start(r.T, r.addr)
	s := redistest.Start(r.T, "replicaof "+strings.Replace(link.Addr, ":", " ", 1))
	r.server.AwaitReplicas(r.T, 1)
	return newRig(r.T, s.Addr, s), link
}

func (r *rig) calls(command string) string {
	calls, _, _ := strings.Cut(r.rdb.InfoMap(r.ctx, "commandstats").Item("Commandstats", "cmdstat_"+command), ",")
	return strings.TrimPrefix(calls, "calls=")
}

func TestAGrantIsOnTheReplicaWhenLockReturns(t *testing.T) {
	r := realRig(t)
	replica, link := r.replica()
	r.ok(r.client().Do(r.ctx, "loads the script", nothing))
	link.Delay(100 * time.Millisecond)
	c := r.client()
	_, first := r.lock(r.ctx, c, "a") // the first call does not yet know of the replica
	equal(r, "count on the replica", replica.count("a", first.Owner()), 1)
	waiter := r.queue(r.ctx, c, c, "a")
	r.ok(first.Unlock())
	equal(r, "count on the replica", replica.count("a", r.granted(waiter).Owner()), 1)
}

func TestOneWaitCoversABatchAndNoReplicaCostsNone(t *testing.T) {
	r := realRig(t)
	r.ok(r.client().DoAll(r.ctx, manyNames(100), nothing))
	equal(r, "WAITs", r.calls("wait"), "")
	r.replica()
	r.rdb.ConfigResetStat(r.ctx)
	r.ok(r.client(reentrant.WithReplicas(0)).Do(r.ctx, "a", nothing))
	r.ok(r.client(reentrant.WithReplicas(1)).DoAll(r.ctx, manyNames(100), nothing))
	equal(r, "WAITs, for the grants and the releases", r.calls("wait"), "2")
}

func TestAnUnconfirmedGrantIsUndone(t *testing.T) {
	r := realRig(t)
	r.is(r.client(reentrant.WithReplicas(1)).Do(r.ctx, "a", nothing), reentrant.ErrNotReplicated)

	_, link := r.replica()
	c := r.client(reentrant.WithLease(time.Hour))
	lockCtx, _ := r.lock(r.ctx, c, "held", reentrant.Lease(shortLease))
	link.BlackHole()
	r.is(c.Do(r.ctx, "a", nothing), reentrant.ErrNotReplicated)
	r.awaitGone("a")
	r.ends(lockCtx, reentrant.ErrLost) // nor does a renewal count
}

func TestAPrimaryThatDiesEarlyGrantedNothing(t *testing.T) {
	r := realRig(t)
	replica, link := r.replica()
	c := r.client()
	_, first := r.lock(r.ctx, c, "hand-off")
	waiter := r.queue(reentrant.WithOwner(r.ctx, "waiter"), c, c, "hand-off", reentrant.MaxWait(5*time.Second))
	r.awaitListening(c)

	link.BlackHole()
	r.ok(first.Unlock())
	equal(r, "the primary has the hand-off", r.count("hand-off", "waiter"), 1)
	direct := lockLater(r.ctx, c, "direct")
	r.says(receive(r, direct).err, "replica")
	r.server.Kill()
	// MaxWait may pass between two requests to the dead server, or during one.
	r.says(receive(r, waiter).err, "connection refused", "no answer")

	r.ok(replica.rdb.ReplicaOf(r.ctx, "no", "one").Err())
	r.ok(try(r.ctx, replica.client(), "direct"))
}

func TestAVanishedReplicaIsExpectedForAWhile(t *testing.T) {
	r := realRig(t)
	promoted := r.server.StartReplica(t)
	r.server.StartReplica(t)
	hook, renewed := renewals()
	c := r.client(hook)
	lockCtx, _ := r.lock(r.ctx, c, "held")

	// As in a planned failover: the other replica still confirms what the promoted one will lack.
	began := time.Now()
	r.ok(promoted.Client(t).ReplicaOf(r.ctx, "no", "one").Err())
	r.is(try(r.ctx, c, "a"), reentrant.ErrNotReplicated)
	redistest.Eventually(r, "locking works again", func() bool { return try(r.ctx, c, "a") == nil })
	equal(r, "it was expected for 5 s", time.Since(began) >= 5*time.Second, true)
	r.awaitRenewals(renewed, 1)
	r.ok(lockCtx.Err())
}

// A replica that has just been synchronized is listed before it confirms anything.
func TestAReplicaThatJoinsFailsNobody(t *testing.T) {
	r := realRig(t)
	_, link := r.replica()
	r.ok(r.client().Do(r.ctx, "loads the script", nothing))
	silence := link.HoldRequest("ACK")
	receive(r, silence.Sprung)

	rdb := r.server.Client(t)
	trips := 0
	rdb.AddHook(pipelineHook(func([]redis.Cmder) {
		// The first finds the replica, and the second waits for it in vain.
		if trips++; trips == 3 {
			silence.Release()
		}
	}))
	r.lock(r.ctx, clientOn(t, rdb), "a")
}

func TestMinReplicasToWriteIsNotReplicated(t *testing.T) {
	r := realRig(t, "min-replicas-to-write 1")
	r.is(r.client().Do(r.ctx, "a", nothing), reentrant.ErrNotReplicated)
}

// The answer may come from a former primary that restarted empty, while the new one has the lock.
func TestAnUnconfirmedRenewalIsNoProofOfLoss(t *testing.T) {
	r := realRig(t)
	_, link := r.replica()
	hook, renewed := renewals()
	lockCtx, _ := r.lock(r.ctx, r.client(hook), "a", reentrant.Lease(9*time.Second))
	link.Refuse() // such a server has no replica
	r.ok(r.rdb.Del(r.ctx, "lock:a").Err())
	r.is(receive(r, renewed), reentrant.ErrNotReplicated)
	r.ok(lockCtx.Err())
	link.Heal()
	r.ends(lockCtx, reentrant.ErrLost)
}
