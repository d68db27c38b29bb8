package redistest

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/slot"
)

// A starter decides where the servers of a topology listen.
type starter func(tb testing.TB, settings ...string) *Server

// StartReplica starts a replica of s, and waits until it confirms writes.
func (s *Server) StartReplica(tb testing.TB, settings ...string) *Server {
	tb.Helper()
	return startReplica(tb, Start, s, settings)
}

func startReplica(tb testing.TB, start starter, s *Server, settings []string) *Server {
	tb.Helper()
	before := onlineReplicas(tb, s.Client(tb))
	replica := start(tb, append(settings, "replicaof "+strings.Replace(s.Addr, ":", " ", 1))...)
	s.AwaitReplicas(tb, before+1)
	return replica
}

func onlineReplicas(tb testing.TB, rdb *redis.Client) int {
	return strings.Count(rdb.Info(tb.Context(), "replication").Val(), "state=online")
}

// AwaitReplicas waits until n replicas confirm the server's writes.
func (s *Server) AwaitReplicas(tb testing.TB, n int) {
	tb.Helper()
	rdb := s.Client(tb)
	Eventually(tb, "the replicas are online", func() bool { return onlineReplicas(tb, rdb) >= n })
	written, _ := strconv.Atoi(rdb.InfoMap(tb.Context(), "replication").Item("Replication", "master_repl_offset"))
	Eventually(tb, "the replicas are in step", func() bool {
		// Something to confirm that leaves no key. A cluster does not replicate it, but pings every second.
		rdb.Publish(tb.Context(), "redistest", "")
		info := rdb.InfoMap(tb.Context(), "replication").Val()["Replication"]
		inStep := 0
		for _, replica := range info {
			if _, rest, online := strings.Cut(replica, "state=online,offset="); online {
				if offset, _ := strconv.Atoi(strings.Split(rest, ",")[0]); offset > written {
					inStep++
				}
			}
		}
		return inStep >= n
	})
}

// SentinelName is the name under which the Sentinels know their primary.
const SentinelName = "locks"

// A SentinelGroup is a primary with replicas under three Sentinels.
type SentinelGroup struct {
	Servers   []*Server // the first starts as the primary
	Sentinels []*Server
}

// StartSentinelGroup starts a group that fails over about a second after its primary dies.
func StartSentinelGroup(tb testing.TB, replicas int, settings ...string) *SentinelGroup {
	tb.Helper()
	return startSentinelGroup(tb, Start, replicas, settings)
}

func startSentinelGroup(tb testing.TB, start starter, replicas int, settings []string) *SentinelGroup {
	tb.Helper()
	primary := start(tb, settings...)
	g := &SentinelGroup{Servers: []*Server{primary}}
	for range replicas {
		g.Servers = append(g.Servers, startReplica(tb, start, primary, settings))
	}
	for range 3 {
		g.Sentinels = append(g.Sentinels, start(tb,
			fmt.Sprintf("sentinel monitor %s %s 2", SentinelName, strings.Replace(primary.Addr, ":", " ", 1)),
			"sentinel down-after-milliseconds "+SentinelName+" 1000",
			"sentinel failover-timeout "+SentinelName+" 3000",
		))
	}
	g.introduceSentinels(tb)
	for _, s := range g.Sentinels {
		sentinel := Closing(tb, redis.NewSentinelClient(&redis.Options{Addr: s.Addr}))
		Eventually(tb, "the Sentinels know each other and the replicas", func() bool {
			known := sentinel.Master(tb.Context(), SentinelName).Val()
			return known["num-other-sentinels"] == "2" && known["num-slaves"] == fmt.Sprint(replicas)
		})
	}
	return g
}

// introduceSentinels sends each the others' hellos, which they would first send after 2 s.
func (g *SentinelGroup) introduceSentinels(tb testing.TB) {
	tb.Helper()
	commas := strings.NewReplacer(":", ",")
	for _, from := range g.Sentinels {
		id, err := from.Client(tb).Do(tb.Context(), "sentinel", "myid").Text()
		must(tb, err)
		hello := commas.Replace(fmt.Sprintf("%s,%s,0,%s,%s,0", from.Addr, id, SentinelName, g.Servers[0].Addr))
		for _, to := range g.Sentinels {
			if to != from {
				must(tb, to.Client(tb).Publish(tb.Context(), "__sentinel__:hello", hello).Err())
			}
		}
	}
}

// Client returns a failover client of the group that is closed with the test.
func (g *SentinelGroup) Client(tb testing.TB) *redis.Client {
	return Closing(tb, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: SentinelName, SentinelAddrs: Addrs(g.Sentinels)}))
}

// A Cluster is three primaries with equal shares of the slots, and their replicas.
type Cluster struct {
	Servers []*Server // the primaries first; server i+3 starts as the replica of server i
}

// StartCluster starts a cluster that fails over about two seconds after a primary dies.
func StartCluster(tb testing.TB, withReplicas bool, settings ...string) *Cluster {
	tb.Helper()
	return startCluster(tb, Start, withReplicas, settings)
}

func startCluster(tb testing.TB, start starter, withReplicas bool, settings []string) *Cluster {
	tb.Helper()
	const primaries = 3
	ctx, size := tb.Context(), primaries
	if withReplicas {
		size *= 2
	}
	c := &Cluster{}
	var clients []*redis.Client
	for i := range size {
		s := start(tb, append([]string{
			"cluster-enabled yes", "cluster-node-timeout 1500", "cluster-require-full-coverage no",
			"cluster-replica-validity-factor 0", "repl-ping-replica-period 1",
		}, settings...)...)
		rdb := s.Client(tb)
		must(tb, rdb.Do(ctx, "cluster", "set-config-epoch", i+1).Err())
		if i < primaries {
			must(tb, rdb.ClusterAddSlotsRange(ctx, i*slot.Count/primaries, (i+1)*slot.Count/primaries-1).Err())
		}
		for _, other := range c.Servers {
			host, port, _ := net.SplitHostPort(other.Addr)
			must(tb, rdb.ClusterMeet(ctx, host, port).Err())
		}
		c.Servers, clients = append(c.Servers, s), append(clients, rdb)
	}
	for i, replica := range clients[primaries:] {
		id := clients[i].ClusterMyID(ctx).Val()
		Eventually(tb, "a replica knows its primary", func() bool { return replica.ClusterReplicate(ctx, id).Err() == nil })
	}
	for i := range clients[primaries:] {
		c.Servers[i].AwaitReplicas(tb, 1)
	}
	for _, rdb := range clients {
		Eventually(tb, "the cluster has formed", func() bool {
			info := rdb.ClusterInfo(ctx).Val()
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, "cluster_slots_ok:16384") &&
				strings.Count(rdb.ClusterNodes(ctx).Val(), "slave") == size-primaries
		})
	}
	return c
}

// Client returns a client of the cluster that is closed with the test.
func (c *Cluster) Client(tb testing.TB) *redis.ClusterClient {
	return Closing(tb, redis.NewClusterClient(&redis.ClusterOptions{Addrs: Addrs(c.Servers)}))
}

// Addrs returns the servers' addresses.
func Addrs(servers []*Server) []string {
	addrs := make([]string, len(servers))
	for i, s := range servers {
		addrs[i] = s.Addr
	}
	return addrs
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
