package transport

import (
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// This file works around go-redis's connection pools.

const (
	defaultPipelinePool = 10
	spareLifetime       = time.Minute
)

// pipelinePool describes the pool that go-redis keeps for pipelines, by default from version 9.23. size
// is 0 if the client has none. The fields are read by name, because older versions lack them.
func pipelinePool(client *redis.Client) (size, busy, idle int) {
	stats := reflect.ValueOf(client.PoolStats()).Elem().FieldByName("PipelineStats")
	if !stats.IsValid() || stats.IsNil() {
		return 0, 0, 0
	}
	if size = int(reflect.ValueOf(client.Options()).Elem().FieldByName("PipelinePoolSize").Int()); size <= 0 {
		size = defaultPipelinePool
	}
	count := func(field string) int { return int(stats.Elem().FieldByName(field).Uint()) } //nolint:gosec // from a uint32
	return size, count("TotalConns") - count("IdleConns"), count("IdleConns")
}

// dropIdleConnections makes the next round trips use new connections. go-redis finds out that a
// connection is dead, or leads to a former primary, only by using it, and one at a time. It has no
// call to empty a pool, but it drops a connection on which a write times out.
func dropIdleConnections(client *redis.Client) {
	size, busy, idle := pipelinePool(client)
	if busy >= size { // pipelines use the main pool only when they have no other
		idle = int(client.PoolStats().IdleConns)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	impatient := client.WithTimeout(time.Nanosecond)
	for range idle {
		pipe := impatient.Pipeline()
		queueOnce(pipe, "ping")
		_, _ = pipe.Exec(ctx) // meant to fail
	}
}

// cloneClient returns a client of the same server that has connections of its own.
func cloneClient(client *redis.Client) *redis.Client {
	o := client.Options()
	return redis.NewClient(&redis.Options{
		Network: o.Network, Addr: o.Addr, Dialer: o.Dialer, OnConnect: o.OnConnect, Protocol: o.Protocol, DB: o.DB,
		Username: o.Username, Password: o.Password, CredentialsProvider: o.CredentialsProvider,
		CredentialsProviderContext: o.CredentialsProviderContext, StreamingCredentialsProvider: o.StreamingCredentialsProvider,
		ReadTimeout: attemptTimeout,
	})
}

// A spare keeps locks renewed where they share the application's only pool, and that is used up.
type spare struct {
	sharesPool bool

	mu     sync.Mutex    // guards client
	client *redis.Client // nil until it is needed
}

// clientForUpkeep returns the client for renewals, checks and surveys.
func (n *node) clientForUpkeep() redis.UniversalClient {
	s := &n.spare
	if !s.sharesPool || n.Group.Stopped() {
		return n.rdb
	}
	if stats := n.client.PoolStats(); stats.IdleConns > 0 || int(stats.TotalConns) < n.client.Options().PoolSize {
		return n.rdb
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client == nil {
		client := cloneClient(n.client)
		s.client = client
		n.Group.Go(func() {
			select {
			case <-n.Group.Stopping():
			case <-time.After(spareLifetime):
			}
			s.mu.Lock()
			s.client = nil
			s.mu.Unlock()
			_ = client.Close() // a renewal that this cuts short is followed by another
		})
	}
	return s.client
}
