package reentrant_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/redistest"
)

// firstReleaseRights is the ACL rule that the first release documented.
var firstReleaseRights = strings.Fields("~lock:* resetchannels &reentrant:* -@all +eval +evalsha +exists +del +get +set " +
	"+hget +hset +hdel +hkeys +pexpire +pttl +type +time +publish +subscribe +ping +info +wait")

func TestTheFirstReleasesACLRuleStillLocks(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"noeviction", "volatile-lru"} {
		t.Run(policy, func(t *testing.T) {
			r := realRig(t, evicting(policy)...)
			r.server.StartReplica(t)
			connect := func() redis.UniversalClient { return r.as(r.addr, firstReleaseRights...) }
			r.tour(connect)
			if c := clientOn(t, connect()); policy != "noeviction" {
				r.lock(r.ctx, c, "evicted")
				r.evict("evicted")
				r.is(try(r.ctx, c, "evicted"), reentrant.ErrBusy)
			}
		})
	}
}

func TestReplicasAreWaitedForWithoutInfo(t *testing.T) {
	r := realRig(t)
	replica, link := r.replica()
	c := clientOn(t, r.as(r.addr, allBut("-@dangerous")...))
	_, h := r.lock(r.ctx, c, "a")
	r.awaitRecord("the replica is counted", func(record protocol.Record) bool { return record.Replicas == 1 })
	equal(r, "count on the replica", replica.count("a", h.Owner()), 1)
	link.BlackHole()
	r.is(try(r.ctx, c, "b"), reentrant.ErrNotReplicated)
}

func (r *rig) awaitRecord(what string, reached func(protocol.Record) bool) {
	r.Helper()
	r.poll(what, func() bool {
		record, _ := protocol.ParseRecord(r.rdb.Get(r.ctx, protocol.Prefix("lock:").RecordKey(0)).Val())
		return reached(record)
	})
}

func TestAFailoverWithUnconfirmedGrantsIsFollowedByARecovery(t *testing.T) {
	t.Parallel()
	for how, c := range map[string]struct {
		rights  []string
		options []reentrant.Option
	}{
		"WAIT is refused": {allBut("-wait"), []reentrant.Option{shortRecovery}},
		"WithReplicas(0)": {allBut(), []reentrant.Option{shortRecovery, reentrant.WithReplicas(0)}},
	} {
		t.Run(how, func(t *testing.T) {
			r := realRig(t)
			replica, link := r.replica()
			address := faultproxy.Start(t, r.addr)
			replica.as(address.Addr, c.rights...)
			holder := clientOn(t, r.as(address.Addr, c.rights...), c.options...)
			_, early := r.lock(r.ctx, holder, "early")
			replica.awaitCount("early", early.Owner(), 1)
			link.BlackHole()
			lockCtx, h := r.lock(r.ctx, holder, "a")
			r.server.Kill()
			replica.promote()

			rival := replica.client(shortRecovery)
			r.is(try(r.ctx, rival, "a"), reentrant.ErrRecovering) // before the holder can report
			address.Retarget(replica.addr)
			r.keptOut(rival, "a")
			r.ok(context.Cause(lockCtx))
			r.ok(h.Unlock())
		})
	}
}

func TestAReplicaThatIsLoadingIsNotWaitedFor(t *testing.T) {
	r := realRig(t)
	r.server.StartReplica(t)
	for i := range 1000 {
		r.rdb.Set(r.ctx, fmt.Sprint("data:", i), i, 0)
	}
	hook, renewed := renewals()
	c := r.client(hook)
	lockCtx, _ := r.lock(r.ctx, c, "held", reentrant.Lease(3*shortLease))
	redistest.Start(t, "key-load-delay 100000", "replicaof "+strings.Replace(r.addr, ":", " ", 1))
	r.poll("it is listed", func() bool { return strings.Count(r.rdb.Info(r.ctx, "replication").Val(), "state=online") == 2 })
	for range 4 {
		r.ok(receive(r, renewed))
		r.ok(try(r.ctx, c, "a"))
	}
	r.ok(try(r.ctx, r.client(), "a"))
	r.ok(context.Cause(lockCtx))
}

// goesOnAlone checks that a replica's death fails new locks for a while, and costs no hold.
func (r *rig) goesOnAlone(c *reentrant.Client, name string, kill func()) {
	r.Helper()
	lockCtx, h := r.lock(r.ctx, c, name+"held")
	kill()
	r.is(try(r.ctx, c, name), reentrant.ErrNotReplicated)
	r.poll("locking works again", func() bool { return try(r.ctx, c, name) == nil })
	r.ok(context.Cause(lockCtx))
	r.ok(h.Unlock())
}

func TestAPrimaryGoesOnWithoutAReplicaThatDied(t *testing.T) {
	t.Parallel()
	t.Run("first release's rights", func(t *testing.T) {
		r := realRig(t)
		replica := r.server.StartReplica(t)
		r.goesOnAlone(clientOn(t, r.as(r.addr, firstReleaseRights...)), "a", replica.Kill)
		r.ok(try(r.ctx, r.client(), "a"))
	})
	t.Run("sentinel", func(t *testing.T) {
		r, group := sentinelRig(t)
		r.goesOnAlone(clientOn(t, group.Client(t)), "a", group.Servers[1].Kill)
	})
	t.Run("cluster", func(t *testing.T) {
		r, cluster := clusterRig(t, true)
		r.goesOnAlone(clientOn(t, cluster.Client(t)), nameOnShard(0), cluster.Servers[3].Kill)
	})
}

func sentinelRig(t *testing.T) (*rig, *redistest.SentinelGroup) {
	t.Parallel()
	group := redistest.StartSentinelGroup(t, 1)
	return newRig(t, group.Servers[0].Addr, group.Servers[0]), group
}

// staysShut checks that c is refused, at last for reason, until well after a replica's grace has passed.
func (r *rig) staysShut(c *reentrant.Client, name, reason string) {
	r.Helper()
	var err error
	for began := time.Now(); time.Since(began) < 7*time.Second; {
		r.poll("the next try", func() bool { err = try(r.ctx, c, name); return true })
		r.is(err, reentrant.ErrNotReplicated)
	}
	r.says(err, reason)
}

// To the primary, a partition looks as if the other side had died.
func TestAPrimaryWithAMinorityOfSentinelsGrantsNothing(t *testing.T) {
	r, group := sentinelRig(t)
	c := clientOn(t, group.Client(t))
	lockCtx, _ := r.lock(r.ctx, c, "held", reentrant.Lease(6*time.Second))
	r.awaitRecord("the Sentinels are counted", func(record protocol.Record) bool { return record.Sentinels == 3 })
	group.Servers[1].Kill()
	group.Sentinels[1].Kill()
	group.Sentinels[2].Kill()
	r.staysShut(c, "a", "1 of its 3 Sentinels")
	r.is(context.Cause(lockCtx), reentrant.ErrLost)
	r.is(try(r.ctx, r.client(), "a"), reentrant.ErrNotReplicated) // it knows of no Sentinel

	r.ok(group.Sentinels[1].Restart())
	r.poll("a majority lets it go on", func() bool { return try(r.ctx, c, "a") == nil })
}

func TestAClientThatMayNotHearSentinelsNamesTheRight(t *testing.T) {
	r, group := sentinelRig(t)
	r.as(r.addr, firstReleaseRights...)
	c := clientOn(t, redistest.Closing(t, redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: redistest.SentinelName, SentinelAddrs: redistest.Addrs(group.Sentinels), Username: "limited", Password: "secret",
	})))
	r.ok(try(r.ctx, c, "a"))
	group.Servers[1].Kill()
	r.staysShut(c, "a", "&__sentinel__:hello")

	r.ok(r.rdb.ACLSetUser(r.ctx, "limited", "&__sentinel__:hello").Err())
	r.poll("the right lets it go on", func() bool { return try(r.ctx, c, "a") == nil })
}

func TestAClientThatMayNotSubscribeNamesTheRightsWhenAReplicaDies(t *testing.T) {
	r := realRig(t)
	replica := r.server.StartReplica(t)
	c := clientOn(t, r.as(r.addr, allBut("resetchannels")...))
	r.ok(try(r.ctx, c, "a"))
	replica.Kill()
	r.staysShut(c, "a", "&reentrant:*")
}

func TestAClientThatComesAfterAReplicaDiedWaitsThatOut(t *testing.T) {
	r := realRig(t)
	replica := r.server.StartReplica(t)
	first := r.client()
	r.ok(try(r.ctx, first, "a"))
	r.ok(first.Close())
	replica.Kill()
	r.ok(r.client().Do(r.ctx, "a", nothing))
}

// Redis 6.2 lets the script run, so there the client finds the replica missing by itself.
func TestAPrimaryThatLacksItsRequiredReplicaIsNotPolledForGood(t *testing.T) {
	r := realRig(t, "min-replicas-to-write 1")
	rdb := r.server.Client(t)
	var trips atomic.Int64
	rdb.AddHook(anyPipeline(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
		trips.Add(1)
		return next(ctx, cmds)
	}))
	r.is(try(r.ctx, clientOn(t, rdb), "a"), reentrant.ErrNotReplicated)
	r.awaitSilence(trips.Load)
}

// awaitSilence waits until count stands still for longer than a client's polls are apart.
func (r *rig) awaitSilence(count func() int64) {
	r.Helper()
	last, since := count(), time.Now()
	r.poll("the polling stops", func() bool {
		if now := count(); now != last {
			last, since = now, time.Now()
		}
		return time.Since(since) > 2500*time.Millisecond
	})
}

func TestADemotedClusterPrimaryIsNoLongerPolled(t *testing.T) {
	r, cluster := clusterRig(t, true)
	c, name := clientOn(t, cluster.Client(t)), nameOnShard(0)
	r.ok(try(r.ctx, c, name))
	r.failOver(cluster.Servers[3])
	var own int64 // counting the calls of INFO takes one too
	r.awaitSilence(func() int64 {
		var infos int64
		_, _ = fmt.Sscan(r.calls("info"), &infos) // 0 before the first
		own++
		return infos - own
	})
	r.ok(try(r.ctx, c, name))
}

// failOver has a Cluster replica take over, and waits until its former primary follows it.
func (r *rig) failOver(replica *redistest.Server) {
	r.Helper()
	rdb := replica.Client(r.T)
	r.poll("the replica has taken over", func() bool { return rdb.ClusterFailover(r.ctx).Err() != nil })
	replica.AwaitReplicas(r.T, 1)
}

func TestAClusterPrimaryThatTakesOverAgainRecovers(t *testing.T) {
	r, cluster := clusterRig(t, true)
	c, name := clientOn(t, cluster.Client(t), shortRecovery, reentrant.WithReplicas(0)), nameOnShard(0)
	r.ok(try(r.ctx, c, name))
	for _, successor := range []*redistest.Server{cluster.Servers[3], cluster.Servers[0]} {
		r.failOver(successor)
		var err error
		r.poll("the client finds the new primary", func() bool {
			err = try(r.ctx, c, name)
			return err == nil || errors.Is(err, reentrant.ErrRecovering)
		})
		r.says(err, "may have forgotten")
		r.ok(c.Do(r.ctx, name, nothing))
	}
}

// The other primaries still name one that they cannot hear, and are about to replace it. Here its
// messages are kept off the cluster's bus by changing their channel.
func TestAClusterPrimaryThatOthersCannotHearGrantsNothing(t *testing.T) {
	r, cluster := clusterRig(t, true)
	rdb := cluster.Client(t)
	rdb.OnNewNode(func(node *redis.Client) { node.AddHook(mutedVotes{}) })
	c := clientOn(t, rdb)
	r.ok(try(r.ctx, c, nameOnShard(0)))
	cluster.Servers[3].Kill()
	r.staysShut(c, nameOnShard(0), "3 primaries hear it")
}

type mutedVotes struct{}

func (mutedVotes) DialHook(next redis.DialHook) redis.DialHook { return next }

func (mutedVotes) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (mutedVotes) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "publish" {
			cmd.Args()[1] = "elsewhere"
		}
		return next(ctx, cmd)
	}
}
