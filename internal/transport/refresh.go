package transport

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/clock"
)

const (
	sentinelPatience = time.Second      // how long go-redis's Sentinel may be silent before it is dropped
	dropInterval     = 10 * time.Second // the delay may have another cause, and each new choice holds up dials
)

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
		t.queryOrReplaceSentinel()
		time.AfterFunc(monitorTick, func() { t.querying.Store(false) })
	})
}

// queryOrReplaceSentinel exists because go-redis keeps to one Sentinel, and can wait for longer than a lease
// on one that is cut off with the old primary. It has no call to drop that Sentinel, but does so when a
// query fails with any error other than those of package context.
func (t *Transport) queryOrReplaceSentinel() {
	query := func() {
		ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
		defer cancel()
		t.querySentinel(ctx)
	}
	if clock.Now().Sub(t.sentinelDropped) < dropInterval {
		query()
		return
	}
	patience, answered := context.WithTimeout(context.Background(), sentinelPatience)
	defer answered()
	t.Group.Go(func() { query(); answered() }) // apart, since no ctx interrupts a read
	if <-patience.Done(); errors.Is(patience.Err(), context.DeadlineExceeded) && !t.Group.Stopped() {
		t.sentinelDropped = clock.Now()
		t.querySentinel(failedContext{patience})
		query() // go-redis now asks all of them, and keeps the first that answers
	}
}

// A failedContext wraps one that has ended, and gives errSilentSentinel as the reason.
type failedContext struct{ context.Context } //nolint:containedctx // it is one

func (failedContext) Err() error { return errSilentSentinel }
