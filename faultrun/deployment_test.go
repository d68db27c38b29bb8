//go:build linux

package faultrun

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/faultrun/worker"
	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/redistest"
)

// A deployment is the servers of one topology. It asks them for their roles each time, because they
// may change them unbidden.
type deployment struct {
	t         *testing.T
	network   *redistest.Network
	nodes     []node
	sentinels []*redistest.Server
	replicas  int               // of each primary
	address   *faultproxy.Proxy // the only way in, if the servers are behind one
	access    worker.Servers
	recovery  time.Duration // how long the present fault may hold back grants
	manager
}

// A manager is what decides who is primary.
type manager interface {
	// agreed reports whether all of its members name the shard's primary.
	agreed(shard) bool
	// ready reports whether it has no member down, and no failover under way.
	ready() bool
	// askFailover begins a planned failover.
	askFailover(shard) error
}

// A node is a server that holds data, with a client that no fault touches.
type node struct {
	*redistest.Server
	rdb *redis.Client
}

type shard struct {
	primary  node
	replicas []node
}

func (s shard) nodes() []node { return append([]node{s.primary}, s.replicas...) }

func nodesOf(t *testing.T, servers []*redistest.Server) (nodes []node) {
	for _, s := range servers {
		nodes = append(nodes, node{s, redistest.Closing(t, redis.NewClient(&redis.Options{Addr: s.Addr, MaxRetries: -1, DialerRetries: 1}))})
	}
	return nodes
}

func (d *deployment) servers() []*redistest.Server {
	servers := slices.Clone(d.sentinels)
	for _, n := range d.nodes {
		servers = append(servers, n.Server)
	}
	return servers
}

// addressOf returns what clients dial to reach a server.
func (d *deployment) addressOf(s *redistest.Server) string {
	if d.address != nil {
		return d.address.Addr
	}
	return s.Addr
}

// addresses returns all that clients dial.
func (d *deployment) addresses() (addrs []string) {
	for _, s := range d.servers() {
		addrs = append(addrs, d.addressOf(s))
	}
	return slices.Compact(addrs)
}

func (d *deployment) patience() time.Duration { return redistest.Patience + d.recovery }

// await is redistest.Eventually with time for a recovery. It asks less often as a wait goes on,
// because all topologies share the processor.
func (d *deployment) await(what string, reached func() bool) {
	d.t.Helper()
	for began := time.Now(); !reached(); time.Sleep(min(2*time.Millisecond+time.Since(began)/100, 25*time.Millisecond)) {
		if time.Since(began) > d.patience() {
			d.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// newAccess returns the way in for a client on a host of its own.
func (d *deployment) newAccess() worker.Servers {
	access := d.access
	access.From = d.network.NewHost()
	return access
}

func (d *deployment) takesWrites(n node, g group) bool {
	return n.rdb.Del(d.t.Context(), g.name("probe")).Err() == nil
}

// findShard reports whether g has one primary, and that has all of its replicas.
func (d *deployment) findShard(g group) (s shard, whole bool) {
	writable := slices.DeleteFunc(slices.Clone(d.nodes), func(n node) bool { return !d.takesWrites(n, g) })
	if len(writable) != 1 {
		return s, false
	}
	s.primary = writable[0]
	info := s.primary.rdb.Info(d.t.Context(), "replication").Val()
	for _, n := range d.nodes {
		if host, port, _ := strings.Cut(n.Addr, ":"); strings.Contains(info, "ip="+host+",port="+port+",state=online") {
			s.replicas = append(s.replicas, n)
		}
	}
	return s, len(s.replicas) == d.replicas
}

// shardOf waits until g's shard is whole and could fail over.
func (d *deployment) shardOf(g group) (s shard) {
	d.t.Helper()
	d.await("the shard of "+g.name("")+" is whole", func() (whole bool) {
		s, whole = d.findShard(g)
		return whole && d.agreed(s) && d.ready()
	})
	return s
}

// restartEmpty removes the snapshot that a full synchronisation or an earlier fault has left.
func (d *deployment) restartEmpty(n node) {
	n.Kill()
	if err := os.Remove(filepath.Join(n.Dir, "dump.rdb")); !errors.Is(err, fs.ErrNotExist) {
		must(d.t, err)
	}
	must(d.t, n.Restart())
}

// logState shows what the servers and Sentinels make of replication, to explain a failure.
func (d *deployment) logState() {
	for _, s := range d.servers() {
		info, err := s.Client(d.t).Info(d.t.Context(), "default").Result()
		d.t.Log(s.Addr, replicationLines.FindAllString(info, -1), err)
	}
}

var replicationLines = regexp.MustCompile(`(?m)^(role|slave\d|master\d|master_port|master_link_status|sentinel_tilt):\S+`)

// leftovers returns the keys, other than those that keep the last fence, on any server.
func (d *deployment) leftovers() (keys []string) {
	for _, n := range d.nodes {
		found, err := n.rdb.Keys(d.t.Context(), "*").Result()
		must(d.t, err)
		keys = append(keys, found...)
	}
	return slices.DeleteFunc(keys, func(key string) bool { return strings.Contains(key, "reentrant.fence") })
}
