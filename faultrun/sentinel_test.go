//go:build linux

package faultrun

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/faultrun/worker"
	"github.com/reentrant/reentrant/internal/redistest"
)

type sentinels struct {
	t       *testing.T
	clients []*redis.SentinelClient
}

func startSentinel(t *testing.T, replicas int, client worker.ClientKind) *deployment {
	network := new(redistest.Network)
	g := network.StartSentinelGroup(t, replicas)
	m := sentinels{t: t}
	for _, s := range g.Sentinels {
		m.clients = append(m.clients, redistest.Closing(t, redis.NewSentinelClient(&redis.Options{Addr: s.Addr})))
	}
	d := &deployment{
		t: t, network: network, nodes: nodesOf(t, g.Servers), sentinels: g.Sentinels, replicas: replicas, manager: m,
		access: worker.Servers{
			Client: client, Addrs: redistest.Addrs(g.Sentinels), MasterName: redistest.SentinelName, Nodes: redistest.Addrs(g.Servers),
		},
	}
	d.failOverAfter(redistest.Patience)
	return d
}

// failOverAfter sets how long the Sentinels, if there are any, bear with a silent primary. That is
// short only in a failover, because a mere restart would begin one in the midst of the next fault.
func (d *deployment) failOverAfter(silence time.Duration) {
	for _, s := range d.sentinels {
		must(d.t, s.Client(d.t).Do(d.t.Context(),
			"sentinel", "set", redistest.SentinelName, "down-after-milliseconds", silence.Milliseconds()).Err())
	}
}

// sentinelsKnowRoles can take 10 s after a failover. A Sentinel that has seen a node only as a primary
// undoes its next promotion if the old primary comes back, and the data is lost.
func (d *deployment) sentinelsKnowRoles() bool {
	m, _ := d.manager.(sentinels)
	return all(m.clients, func(c *redis.SentinelClient) bool {
		replicas := c.Replicas(d.t.Context(), redistest.SentinelName).Val()
		return all(replicas, func(r map[string]string) bool { return r["role-reported"] == "slave" })
	})
}

func (m sentinels) agreed(s shard) bool {
	return all(m.clients, func(c *redis.SentinelClient) bool {
		return strings.Join(c.GetMasterAddrByName(m.t.Context(), redistest.SentinelName).Val(), ":") == s.primary.Addr
	})
}

func (m sentinels) ready() bool {
	return all(m.clients, func(c *redis.SentinelClient) bool {
		return c.Master(m.t.Context(), redistest.SentinelName).Val()["flags"] == "master" &&
			all(c.Replicas(m.t.Context(), redistest.SentinelName).Val(), func(r map[string]string) bool { return r["flags"] == "slave" })
	})
}

func (m sentinels) askFailover(shard) error {
	return m.clients[0].Failover(m.t.Context(), redistest.SentinelName).Err()
}
