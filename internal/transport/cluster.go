package transport

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/batch"
	"github.com/reentrant/reentrant/internal/protocol"
)

var errNoPrimary = errors.New("the cluster has no primary for the lock's slot")

// A cluster finds each call's primary. The transport talks to primaries itself, because the Cluster
// client would send WAIT to any node, and would let one silent shard hold up a whole pipeline.
type cluster struct {
	*Transport
	rdb     clusterClient
	gossips bool                 // it is a Redis Cluster; NewFailoverClusterClient only looks like one
	lookups batch.Batcher[*Call] // for calls whose route takes I/O to find
	mapped  atomic.Bool          // go-redis has the slot map, so MasterForKey does no I/O

	mu      sync.Mutex       // guards the fields below; taken before a node's
	nodes   map[string]*node // by address
	keepers map[string]*node // by key, the node that last kept its record there
}

func newCluster(t *Transport, rdb clusterClient) (*cluster, error) {
	c := &cluster{Transport: t, rdb: rdb, gossips: rdb.Options().ClusterSlots == nil}
	c.nodes, c.keepers = map[string]*node{}, map[string]*node{}
	c.lookups = batch.Batcher[*Call]{Group: t.Group, Workers: 2, Size: protocol.CallWeight, Handle: c.lookUp}
	return c, checkPrefixFitsCluster(t.Prefix)
}

// route does no I/O.
func (c *cluster) route(calls []*Call) {
	var routes map[*node][]*Call
	for _, call := range calls {
		n := c.nodeOfCall(call)
		switch {
		case n == nil:
			c.lookups.Add(call)
		case len(calls) == 1:
			n.add(calls)
		default:
			if routes == nil {
				routes = map[*node][]*Call{}
			}
			routes[n] = append(routes[n], call)
		}
	}
	for n, routed := range routes {
		n.add(routed)
	}
}

func (c *cluster) nodeOfCall(call *Call) *node {
	if call.askAt != "" {
		return nil
	}
	return c.nodeOfKey(call.Key)
}

// nodeOfKey returns nil if the key's primary is not known.
func (c *cluster) nodeOfKey(key string) *node {
	if primary := c.primaryOf(key); primary != nil {
		return c.nodeOf(primary)
	}
	return nil
}

func (c *cluster) primaryOf(key string) *redis.Client {
	if !c.mapped.Load() {
		return nil
	}
	primary, _ := c.rdb.MasterForKey(context.Background(), key) // nil on an error
	return primary
}

func (c *cluster) nodeOf(primary *redis.Client) *node {
	c.mu.Lock()
	defer c.mu.Unlock()
	addr := primary.Options().Addr
	if n := c.nodes[addr]; n == nil || n.client != primary {
		n = newNode(c.Transport, primary)
		n.tracker.Cluster, n.tracker.Sentinel, n.recordKey = c.gossips, !c.gossips, ""
		c.nodes[addr] = n
	}
	return c.nodes[addr]
}

func (c *cluster) lookUp(worker *batch.Worker, calls []*Call) {
	var primaries sync.Map // address → *redis.Client
	var err error
	inTime := worker.Block(attemptTimeout, func(ctx context.Context) {
		err = c.rdb.ForEachMaster(ctx, func(_ context.Context, primary *redis.Client) error {
			primaries.Store(primary.Options().Addr, primary)
			primaries.Store(primary.NodeAddress(), primary)
			return nil
		})
	}, func() { c.retry(slices.Clone(calls), errNoAnswer, afterFailure) })
	if !inTime {
		return
	}
	if errors.Is(err, redis.ErrClosed) {
		err = lasting(err)
	}
	if err != nil {
		for _, call := range calls {
			call.finish(err) // no node has answered yet, so nothing is held that needs freeing
		}
		return
	}
	c.mapped.Store(true)

	var unrouted []*Call
	for _, call := range calls {
		n := c.nodeOfCall(call)
		if target, ok := primaries.Load(call.askAt); ok && call.askAt != "" {
			primary, _ := target.(*redis.Client)
			n = c.nodeOf(primary)
		}
		if n == nil {
			call.askAt = ""
			unrouted = append(unrouted, call)
			continue
		}
		n.add([]*Call{call})
	}
	c.retry(unrouted, errNoPrimary, afterFailure)
}
