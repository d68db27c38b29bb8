package transport

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// sentinelPatience is how long go-redis's Sentinel may be silent before another takes its place.
const sentinelPatience = time.Second

var errSilentSentinel = errors.New("the Sentinel is silent")

// A sentinelQuery has go-redis ask a Sentinel who the primary is.
type sentinelQuery func(context.Context)

// queryOfFailover dials. A failover client then asks, and closes its connections to any other server.
func queryOfFailover(o *redis.Options) sentinelQuery {
	return func(ctx context.Context) {
		if conn, err := o.Dialer(ctx, o.Network, o.Addr); err == nil {
			_ = conn.Close()
		}
	}
}

// queryOfFailoverCluster asks for the slot map, which such a client makes from its Sentinel's answer. It has
// go-redis reload the map only after that, since a reload that dials a silent Sentinel holds up all later ones.
func queryOfFailoverCluster(rdb clusterClient) sentinelQuery {
	return func(ctx context.Context) {
		if _, err := rdb.Options().ClusterSlots(ctx); err == nil {
			rdb.ReloadState(context.Background())
		}
	}
}

// refreshPrimary has go-redis ask who the primary is, in the background. The Sentinels name a new one a
// second or two before they announce it.
func (t *Transport) refreshPrimary() {
	if t.cluster != nil && t.cluster.gossips {
		t.cluster.rdb.ReloadState(context.Background())
	}
	if t.querySentinel == nil || t.Group.Stopped() || !t.querying.CompareAndSwap(false, true) {
		return
	}
	t.Group.Go(func() {
		if !t.queryOrDropSentinel() && !t.Group.Stopped() {
			ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
			defer cancel()
			t.querySentinel(ctx) // go-redis now asks all of them, and keeps the first that answers
		}
		time.AfterFunc(monitorTick, func() { t.querying.Store(false) })
	})
}

// queryOrDropSentinel reports whether the query ended in time. go-redis keeps to one Sentinel, and can
// wait for longer than a lease on one that is cut off with the old primary. It has no call to leave that
// Sentinel, but does so when a query fails with any error other than those of package context.
func (t *Transport) queryOrDropSentinel() (inTime bool) {
	ctx, cancel := context.WithTimeout(context.Background(), sentinelPatience)
	defer cancel()
	dropped := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { // beside the query, since no ctx interrupts a read
		defer close(dropped)
		if !t.Group.Stopped() {
			t.querySentinel(failedContext{ctx})
		}
	})
	t.querySentinel(ctx)
	if inTime = stop(); !inTime {
		<-dropped
	}
	return inTime
}

// A failedContext wraps one that has ended, and gives errSilentSentinel as the reason.
type failedContext struct{ context.Context } //nolint:containedctx // it is one

func (failedContext) Err() error { return errSilentSentinel }
