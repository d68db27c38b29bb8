package reentrant

import (
	"context"
	_ "embed"
	"time"

	"github.com/redis/go-redis/v9"
)

// In Sentinel's planned failover the old primary takes writes for about 11 s after a replica has
// taken over, and all that shows there is one replica fewer. This file keeps a client from taking
// that for a replica that has died.

const hurryInterval = 100 * time.Millisecond

// failoverOptions returns the options of a client that finds its primary through Sentinel, or nil.
func failoverOptions(rdb redis.Cmdable) *redis.Options {
	if client, ok := rdb.(interface{ Options() *redis.Options }); ok && client.Options().Addr == "FailoverClient" {
		return client.Options()
	}
	return nil
}

// askSentinel reports whether a Sentinel has just named the primary. go-redis asks one whenever it
// dials, and then closes its connections to any other server.
func (n *node) askSentinel(ctx context.Context) bool {
	conn, err := n.failover.Dialer(ctx, n.failover.Network, n.failover.Addr)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// hurrySentinel asks in the background. The Sentinels name a new primary a second or two before
// they announce it.
func (n *node) hurrySentinel() {
	if n.store.crew.Stopped() || !n.hurrying.CompareAndSwap(false, true) {
		return
	}
	n.store.crew.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
		defer cancel()
		n.askSentinel(ctx)
		time.AfterFunc(hurryInterval, func() { n.hurrying.Store(false) })
	})
}

// askDeparted adds lua/departed.lua to a flight.
func (n *node) askDeparted(f *flight) {
	key := n.store.config.fenceKey + ".replicas"
	f.departed = f.pipe.Eval(context.Background(), departedSource, []string{key}, replicaGrace.Milliseconds())
}

//go:embed lua/departed.lua
var departedSource string
