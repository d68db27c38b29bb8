package reentrant_test

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/internal/slot"
)

func clusterRig(t *testing.T, withReplicas bool) (*rig, *redistest.Cluster) {
	t.Parallel()
	cluster := redistest.StartCluster(t, withReplicas)
	return newRig(t, cluster.Servers[0].Addr, cluster.Servers[0]), cluster
}

// nameOnShard returns a name with a hash tag that falls on one of the three primaries.
func nameOnShard(shard int) string { return slot.Tagged("", uint16(100+shard*slot.Count/3)) } //nolint:gosec // below 16384

func TestClusterWithTheDocumentedACLRule(t *testing.T) {
	r, cluster := clusterRig(t, true)
	for _, s := range cluster.Servers {
		newRig(t, s.Addr, s).user(clusterRights(r)...)
	}
	r.tour(func() redis.UniversalClient {
		options := &redis.ClusterOptions{Addrs: redistest.Addrs(cluster.Servers), Username: "locks", Password: "secret"}
		return redistest.Closing(t, redis.NewClusterClient(options))
	})
}

func clusterRights(r *rig) []string {
	return strings.Fields(strings.ReplaceAll(r.fromOperationsPage("\\| Cluster \\| `(\\+.*)`"), `\|`, "|"))
}

func TestClusterFailoverKeepsHoldersAndWaiters(t *testing.T) {
	r, cluster := clusterRig(t, true)
	hook, renewed := renewals()
	c, name := clientOn(t, cluster.Client(t), hook), nameOnShard(0)
	lockCtx, h := r.lock(r.ctx, c, name, reentrant.Lease(24*time.Second))
	waiting := clientOn(t, cluster.Client(t))
	waiter := r.queue(r.ctx, waiting, c, name)
	r.awaitListening(waiting)
	cluster.Servers[0].Kill()
	r.awaitRenewals(renewed, 1)
	r.ok(lockCtx.Err())
	r.ok(h.Unlock())
	equal(r, "the fence rose", r.granted(waiter).Fence() > h.Fence(), true)
}

func TestADeadShardTakesOnlyItsOwnLocks(t *testing.T) {
	r, cluster := clusterRig(t, false)
	c := clientOn(t, cluster.Client(t), reentrant.WithLease(3*shortLease))
	keptCtx, kept := r.lock(r.ctx, c, nameOnShard(0))
	doomedCtx, _ := r.lock(r.ctx, c, nameOnShard(1))
	// Silent rather than refusing, so that its calls stay in flight.
	r.ok(cluster.Servers[1].Client(t).ClientPause(r.ctx, 2*redistest.Patience).Err())
	r.ends(doomedCtx, reentrant.ErrLost)
	r.says(try(r.ctx, c, nameOnShard(1)+"other"), "no answer")
	r.ok(try(r.ctx, c, nameOnShard(2)))
	r.ok(keptCtx.Err())
	r.ok(kept.Unlock())
	cluster.Servers[1].Kill()
}

func TestLocksGoOnWhileTheirSlotMigrates(t *testing.T) {
	r, cluster := clusterRig(t, false)
	hook, renewed := renewals()
	c := clientOn(t, cluster.Client(t), hook, reentrant.WithLease(3*shortLease))
	moved, stays, fresh := nameOnShard(0)+"moved", nameOnShard(0)+"stays", nameOnShard(0)+"fresh"
	movedCtx, movedHold := r.lock(r.ctx, c, moved)
	staysCtx, staysHold := r.lock(r.ctx, c, stays)
	waiter := r.queue(r.ctx, c, c, stays)

	source, target, s := cluster.Servers[0].Client(t), cluster.Servers[1].Client(t), int(slot.Of(moved))
	r.beginMigration(s, source, target)
	host, port, _ := net.SplitHostPort(cluster.Servers[1].Addr)
	migrate := func(key string) { r.ok(source.Migrate(r.ctx, host, port, key, 0, redistest.Patience).Err()) }
	migrate("lock:" + moved)
	migrate(slot.Tagged("lock:reentrant.fence", slot.Of(moved)))

	r.awaitRenewals(renewed, 8)
	r.ok(try(movedCtx, c, moved))
	r.ok(try(staysCtx, c, stays))
	r.is(try(r.ctx, c, moved), reentrant.ErrBusy)
	r.is(try(r.ctx, c, stays), reentrant.ErrBusy)
	r.ok(staysHold.Unlock())
	newcomer := lockLater(r.ctx, c, fresh)

	for _, key := range source.ClusterGetKeysInSlot(r.ctx, s, 10).Val() {
		migrate(key)
	}
	for _, node := range []*redis.Client{target, source} {
		r.ok(node.Do(r.ctx, "cluster", "setslot", s, "node", target.ClusterMyID(r.ctx).Val()).Err())
	}
	equal(r, "the fence rose", r.granted(waiter).Fence() > staysHold.Fence(), true)
	r.granted(newcomer)
	r.ok(movedHold.Unlock())
}

func TestSlotsAgreeWithRedis(t *testing.T) {
	r := realRig(t, "cluster-enabled yes")
	for _, key := range []string{"a", "lock:order:42", "{}", "{}{a}", "{a}{b}", "x{{a}}", "}{", "a{b", "\xff\x00"} {
		equal(r, fmt.Sprintf("slot of %q", key), int64(slot.Of(key)), r.rdb.ClusterKeySlot(r.ctx, key).Val())
	}
	for s := range uint16(slot.Count) {
		equal(r, "slot of a tagged key", slot.Of(slot.Tagged("key", s)), s)
	}
}

func (r *rig) beginMigration(s int, source, target *redis.Client) {
	r.Helper()
	r.ok(target.Do(r.ctx, "cluster", "setslot", s, "importing", source.ClusterMyID(r.ctx).Val()).Err())
	r.ok(source.Do(r.ctx, "cluster", "setslot", s, "migrating", target.ClusterMyID(r.ctx).Val()).Err())
}
