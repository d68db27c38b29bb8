package reentrant

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/batch"
	"github.com/reentrant/reentrant/internal/slot"
)

// clusterClient is what the store needs of a redis.ClusterClient, or of a type that embeds one.
type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

// A cluster finds each op's primary. The store talks to primaries itself, because the cluster
// client would send WAIT to any node, and would let one silent shard hold up a whole pipeline.
type cluster struct {
	store   *store
	rdb     clusterClient
	lookups batch.Lane[*op] // for ops whose route takes I/O to find
	mapped  atomic.Bool     // go-redis has the slot map, so MasterForKey does no I/O

	mu    sync.Mutex // guards nodes
	nodes map[string]*node
}

func newCluster(s *store, rdb clusterClient) (*cluster, error) {
	c := &cluster{store: s, rdb: rdb, nodes: map[string]*node{}}
	c.lookups = batch.Lane[*op]{Crew: s.crew, Workers: 2, Size: batchWeight, Handle: c.lookUp}
	for _, name := range []string{"a", "b"} {
		if own := slot.Of(s.config.prefix + name); slot.Of(c.fenceKey(own)) != own {
			return nil, fmt.Errorf("the prefix %q has an empty or unclosed hash tag", s.config.prefix)
		}
	}
	return c, nil
}

func (c *cluster) fenceKey(s uint16) string { return slot.Tagged(c.store.config.fenceKey, s) }

// refresh has go-redis reload its slot map in the background.
func (c *cluster) refresh() { c.rdb.ReloadState(context.Background()) }

// route does no I/O.
func (c *cluster) route(ops []*op) {
	var routes map[*node][]*op
	for _, o := range ops {
		o.slot = slot.Of(o.key)
		n := c.knownNode(o)
		switch {
		case n == nil:
			c.lookups.Add(o)
		case len(ops) == 1:
			n.add(ops)
		default:
			if routes == nil {
				routes = map[*node][]*op{}
			}
			routes[n] = append(routes[n], o)
		}
	}
	for n, routed := range routes {
		n.add(routed)
	}
}

func (c *cluster) knownNode(o *op) *node {
	if !c.mapped.Load() || o.askAt != "" {
		return nil
	}
	primary, err := c.rdb.MasterForKey(context.Background(), o.key)
	if err != nil {
		return nil
	}
	return c.nodeOf(primary)
}

func (c *cluster) nodeOf(primary *redis.Client) *node {
	c.mu.Lock()
	defer c.mu.Unlock()
	addr := primary.Options().Addr
	if n := c.nodes[addr]; n == nil || n.rdb != primary {
		c.nodes[addr] = newNode(c.store, primary)
	}
	return c.nodes[addr]
}

func (c *cluster) lookUp(worker *batch.Worker, ops []*op) {
	var primaries sync.Map // address → *redis.Client
	var err error
	inTime := worker.Block(attemptTimeout, func(ctx context.Context) {
		err = c.rdb.ForEachMaster(ctx, func(_ context.Context, primary *redis.Client) error {
			primaries.Store(primary.Options().Addr, primary)
			primaries.Store(primary.NodeAddress(), primary)
			return nil
		})
	}, func() { c.store.retry(slices.Clone(ops), errNoAnswer) })
	if !inTime {
		return
	}
	if err != nil {
		for _, o := range ops {
			o.finish(err) // no node has answered yet, so nothing is held that needs freeing
		}
		return
	}
	c.mapped.Store(true)

	var unrouted []*op
	for _, o := range ops {
		n := c.knownNode(o)
		if target, ok := primaries.Load(o.askAt); ok && o.askAt != "" {
			primary, _ := target.(*redis.Client)
			n = c.nodeOf(primary)
		}
		if n == nil {
			o.askAt = ""
			unrouted = append(unrouted, o)
			continue
		}
		n.add([]*op{o})
	}
	c.store.retry(unrouted, errors.New("the cluster has no primary for the lock's slot"))
}
