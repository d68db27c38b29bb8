//go:build linux

package faultrun

import (
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reentrant/reentrant/faultrun/worker"
	"github.com/reentrant/reentrant/internal/redistest"
)

type cluster struct {
	t     *testing.T
	nodes []node
}

func startCluster(t *testing.T) *deployment {
	network := new(redistest.Network)
	servers := network.StartCluster(t, true).Servers
	nodes := nodesOf(t, servers)
	return &deployment{
		t: t, network: network, nodes: nodes, replicas: 1, manager: cluster{t, nodes},
		access: worker.Servers{Client: worker.Cluster, Addrs: redistest.Addrs(servers)},
	}
}

// view returns whom n takes for each node's primary and which slots for its own, or nil if n is down.
func (c cluster) view(n node) (lines []string) {
	for line := range strings.Lines(n.rdb.ClusterNodes(c.t.Context()).Val()) {
		fields := strings.Fields(line)
		id, primary, slots := fields[0], fields[3], fields[8:]
		lines = append(lines, id+primary+strings.Join(slots, " "))
	}
	slices.Sort(lines)
	return lines
}

func (c cluster) agreed(s shard) bool {
	want := c.view(s.primary)
	return all(c.nodes, func(n node) bool {
		view := c.view(n)
		return view == nil || slices.Equal(view, want)
	})
}

func (c cluster) ready() bool {
	return all(c.nodes, func(n node) bool {
		members := n.rdb.ClusterNodes(c.t.Context()).Val()
		return strings.Contains(n.rdb.ClusterInfo(c.t.Context()).Val(), "cluster_state:ok") &&
			!strings.Contains(members, ",fail") && !strings.Contains(members, "disconnected")
	})
}

func (c cluster) askFailover(s shard) error {
	return s.replicas[0].rdb.ClusterFailover(c.t.Context()).Err()
}

// moveSlot migrates g's slot one key at a time, with a pause while its keys are on both sides.
func moveSlot(t *testing.T, g group, from, to node, pause time.Duration, begun func()) {
	ctx := t.Context()
	slot := int(from.rdb.ClusterKeySlot(ctx, g.name("")).Val())
	setSlot := func(at node, state string, other node) {
		must(t, at.rdb.Do(ctx, "cluster", "setslot", slot, state, other.rdb.ClusterMyID(ctx).Val()).Err())
	}
	setSlot(to, "importing", from)
	setSlot(from, "migrating", to)
	begun()
	host, port, _ := net.SplitHostPort(to.Addr)
	for {
		time.Sleep(pause)
		keys, err := from.rdb.ClusterGetKeysInSlot(ctx, slot, 1).Result()
		must(t, err)
		if len(keys) == 0 {
			break
		}
		must(t, from.rdb.Do(ctx, "migrate", host, port, keys[0], 0, redistest.Patience.Milliseconds()).Err())
	}
	setSlot(to, "node", to)
	setSlot(from, "node", to)
}
