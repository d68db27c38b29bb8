//go:build linux

package faultrun

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/redistest"
)

const (
	// policyNews is how late a client may learn that a server can evict. Nothing shows that it has.
	policyNews = 2 * time.Second

	// The cache turns over about twice a second, so a lock is soon among its oldest keys.
	cacheBytes   = 4 << 20
	valueBytes   = 7 << 10
	keyPeriod    = time.Millisecond
	largestBatch = 500
	batchPeriod  = 10 * time.Millisecond

	// lastingPressure leaves time for a waiter to find that a lock has gone.
	lastingPressure = 2 * time.Second
)

func (r *run) configure(n node, setting, value string) {
	r.t.Helper()
	must(r.t, n.rdb.ConfigSet(r.t.Context(), setting, value).Err())
}

// fillMemory makes the primary refuse writes. It evicts nothing.
func (r *run) fillMemory(at target) {
	primary := r.shardOf(at.group).primary
	r.configure(primary, "maxmemory", "1")
	r.await("memory is full", func() bool {
		return redis.IsOOMError(primary.rdb.Set(r.t.Context(), at.group.name("probe"), "", time.Millisecond).Err())
	})
	r.arrive(at.group)
	time.Sleep(at.length)
	r.configure(primary, "maxmemory", "0")
}

// eviction makes the primary a small cache, and fills it until held locks have been evicted.
func eviction(policy string) fault {
	return fault{name: "eviction under " + policy, inject: func(r *run, at target) {
		primary := r.shardOf(at.group).primary
		used, err := strconv.Atoi(primary.rdb.InfoMap(r.t.Context(), "memory").Item("Memory", "used_memory"))
		must(r.t, err)
		r.configure(primary, "maxmemory-policy", policy)
		r.configure(primary, "maxmemory", strconv.Itoa(used+cacheBytes))
		time.Sleep(policyNews)

		if strings.HasPrefix(policy, "volatile-") {
			r.mustSurvive(at.group, evictions)
		} else {
			r.allowRecovery() // the library's own keys go too
		}
		evicted := r.watchEvictions(primary, at.group.spare(), at.group.kept())
		holder := r.holdSpare(at)
		stop := r.fillCache(primary, at.group)
		defer stop()
		evicted()
		r.arrive(at.group)
		time.Sleep(lastingPressure)
		stop()

		r.configure(primary, "maxmemory", "0")
		r.configure(primary, "maxmemory-policy", "noeviction")
		r.emptyCache(primary, at.group)
		holder.challenge(at)
	}}
}

// watchEvictions returns a func that waits until each name's key has been evicted.
func (r *run) watchEvictions(n node, names ...string) (await func()) {
	r.configure(n, "notify-keyspace-events", "Ke")
	var channels []string
	for _, name := range names {
		channels = append(channels, "__keyspace@0__:lock:"+name)
	}
	events := redistest.Closing(r.t, n.rdb.Subscribe(r.t.Context(), channels...))
	_, err := events.Receive(r.t.Context())
	must(r.t, err)
	return func() {
		r.t.Helper()
		ctx, cancel := context.WithTimeout(r.t.Context(), redistest.Patience)
		defer cancel()
		for len(channels) > 0 {
			event, err := events.ReceiveMessage(ctx)
			if err != nil {
				r.t.Fatalf("gave up waiting for evictions on %v: %v", channels, err)
			}
			channels = slices.DeleteFunc(channels, func(channel string) bool { return channel == event.Channel })
		}
		must(r.t, events.Close())
		r.configure(n, "notify-keyspace-events", "")
	}
}

// fillCache writes about 1,000 keys a second until stop returns. Their TTL is longer than any lease.
func (r *run) fillCache(n node, g group) (stop func()) {
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*redistest.Patience)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		began, ticks := time.Now(), time.Tick(batchPeriod)
		for written := 0; ctx.Err() == nil; {
			// A slow machine gets larger batches, and SETRANGE makes a large value from a small request.
			pipe := n.rdb.Pipeline()
			for due := min(1+int(time.Since(began)/keyPeriod), written+largestBatch); written < due; written++ {
				key := g.name(fmt.Sprint("cached", written))
				pipe.SetRange(ctx, key, valueBytes, "v")
				pipe.Expire(ctx, key, time.Hour)
			}
			_, _ = pipe.Exec(ctx) // if no write gets through, the wait for evictions fails
			<-ticks
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

func (r *run) emptyCache(n node, g group) {
	keys, err := n.rdb.Keys(r.t.Context(), g.name("cached*")).Result()
	must(r.t, err)
	if len(keys) > 0 {
		must(r.t, n.rdb.Del(r.t.Context(), keys...).Err())
	}
}
