package reentrant_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// shortRecovery leaves holders time to come back, even to a Cluster node, which is down for its first 2 s.
var shortRecovery = reentrant.WithRecovery(4 * time.Second)

// A deployment is a rig whose server is the primary for every name that begins with tag.
type deployment struct {
	*rig
	connect func() redis.UniversalClient
	tag     string
}

func (d deployment) client(opts ...reentrant.Option) *reentrant.Client {
	return clientOn(d.T, d.connect(), opts...)
}

func standalone(t *testing.T, settings ...string) deployment {
	r := realRig(t, settings...)
	return deployment{rig: r, connect: func() redis.UniversalClient { return r.server.Client(t) }}
}

func underSentinel(t *testing.T, settings ...string) deployment {
	t.Parallel()
	group := redistest.StartSentinelGroup(t, 1, settings...)
	r := newRig(t, group.Servers[0].Addr, group.Servers[0])
	return deployment{rig: r, connect: func() redis.UniversalClient { return group.Client(t) }}
}

func inCluster(t *testing.T, settings ...string) deployment {
	t.Parallel()
	cluster := redistest.StartCluster(t, false, settings...)
	r := newRig(t, cluster.Servers[0].Addr, cluster.Servers[0])
	return deployment{rig: r, connect: func() redis.UniversalClient { return cluster.Client(t) }, tag: nameOnShard(0)}
}

// everywhere runs test on a lone server, under Sentinel and in a Cluster.
func everywhere(t *testing.T, test func(d deployment), settings ...string) {
	t.Parallel()
	t.Run("standalone", func(t *testing.T) { test(standalone(t, settings...)) })
	t.Run("sentinel", func(t *testing.T) { test(underSentinel(t, settings...)) })
	t.Run("cluster", func(t *testing.T) { test(inCluster(t, settings...)) })
}

// keptOut has rival try for name until it is told that the lock is busy. It must never get in.
func (r *rig) keptOut(rival *reentrant.Client, name string, opts ...reentrant.LockOption) {
	r.Helper()
	r.poll("the lock is busy", func() bool {
		err := try(r.ctx, rival, name, opts...)
		if err == nil {
			r.Fatalf("%q has two holders", name)
		}
		return errors.Is(err, reentrant.ErrBusy)
	})
}

// takesOver has rival try for name until it gets in. By then the holder's ctx must have ended.
func (r *rig) takesOver(holder context.Context, rival *reentrant.Client, name string) {
	r.Helper()
	r.poll("the rival gets in", func() bool {
		return rival.Do(r.ctx, name, func(context.Context) error {
			if holder.Err() == nil {
				r.Fatalf("%q has two holders", name)
			}
			return nil
		}, reentrant.MaxWait(0)) == nil
	})
	r.is(context.Cause(holder), reentrant.ErrLost)
}

// poll is Eventually at a pace that suits a wait of seconds.
func (r *rig) poll(what string, reached func() bool) {
	r.Helper()
	pace := time.NewTicker(50 * time.Millisecond)
	defer pace.Stop()
	redistest.Eventually(r, what, func() bool {
		<-pace.C
		return reached()
	})
}

func (r *rig) awaitCount(name string, owner reentrant.Owner, count int) {
	r.Helper()
	r.poll("Redis has the count of "+name, func() bool { return r.count(name, owner) == count })
}

func (r *rig) awaitLog(log *logBook, text string) {
	r.Helper()
	redistest.Eventually(r, "the log says "+text, func() bool { return log.count(text) > 0 })
}

// promote makes the rig's server, which is a replica, a primary.
func (r *rig) promote() { r.ok(r.rdb.ReplicaOf(r.ctx, "no", "one").Err()) }

// as returns a connection of a new user that has rights.
func (r *rig) as(addr string, rights ...string) *redis.Client {
	r.ok(r.rdb.ACLSetUser(r.ctx, "limited", append([]string{"on", ">secret"}, rights...)...).Err())
	return redistest.Closing(r, redis.NewClient(&redis.Options{Addr: addr, Username: "limited", Password: "secret"}))
}

// allBut returns every right except those that rules take away.
func allBut(rules ...string) []string { return append([]string{"~*", "&*", "+@all"}, rules...) }
