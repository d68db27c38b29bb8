package reentrant_test

import (
	"context"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/internal/slot"
)

// moveSlot takes a slot and its keys from one primary to another. midway runs when the keys have moved.
func (r *rig) moveSlot(s uint16, from, to *redistest.Server, midway func()) {
	r.Helper()
	source, target := from.Client(r.T), to.Client(r.T)
	r.beginMigration(int(s), source, target)
	host, port, _ := net.SplitHostPort(to.Addr)
	for _, key := range source.ClusterGetKeysInSlot(r.ctx, int(s), 100).Val() {
		r.ok(source.Migrate(r.ctx, host, port, key, 0, redistest.Patience).Err())
	}
	midway()
	id := target.ClusterMyID(r.ctx).Val()
	r.ok(target.Do(r.ctx, "cluster", "setslot", s, "node", id).Err())
	r.ok(source.Do(r.ctx, "cluster", "setslot", s, "node", id).Err())
}

func TestMovingTheSlotOfARecordCostsNoLockAndNoRecovery(t *testing.T) {
	r, cluster := clusterRig(t, false)
	const recovery = 2 * time.Second
	r.poll("the servers are older than a recovery", func() bool {
		uptime, _ := strconv.Atoi(cluster.Servers[2].Client(t).InfoMap(r.ctx, "server").Item("Server", "uptime_in_seconds"))
		return time.Duration(uptime-1)*time.Second > recovery
	})
	var log logBook
	connect := func() *reentrant.Client {
		return clientOn(t, cluster.Client(t), reentrant.WithRecovery(recovery), log.option())
	}
	c, moving := connect(), slot.Of(protocol.Prefix("lock:").RecordKey(0))
	names := []string{nameOnShard(0), nameOnShard(1), slot.Tagged("", moving)}
	works := func(c *reentrant.Client, names ...string) {
		r.Helper()
		for _, name := range names {
			r.is(try(r.ctx, c, name), reentrant.ErrBusy)
			r.ok(try(r.ctx, c, name+"free"))
		}
	}
	r.ok(c.DoAll(r.ctx, names, func(context.Context) error {
		for _, path := range [][2]int{{0, 1}, {1, 0}} {
			r.moveSlot(moving, cluster.Servers[path[0]], cluster.Servers[path[1]], func() {
				works(c, names[:2]...)
				works(connect(), names[:2]...)
			})
			r.poll("all nodes know", func() bool {
				return cluster.Servers[2].Client(t).Get(r.ctx, names[2]).Err().Error() == "MOVED "+strconv.Itoa(int(moving))+" "+cluster.Servers[path[1]].Addr
			})
			works(connect(), names...)
			works(c, names...)
		}
		return nil
	}))
	equal(r, "recoveries", log.count(recoveryLine), 0)
}
