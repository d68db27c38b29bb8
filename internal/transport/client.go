package transport

import (
	"context"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/errs"
)

// This file is what the transport must know of the kinds of go-redis client.

// clusterClient is a redis.ClusterClient, or a type that embeds one.
type clusterClient interface {
	Options() *redis.ClusterOptions
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

// unwrap returns the client inside wrappers such as struct{ redis.UniversalClient }, or else rdb.
func unwrap(rdb redis.UniversalClient) redis.UniversalClient {
	wrapper := reflect.Indirect(reflect.ValueOf(rdb))
	if wrapper.Kind() != reflect.Struct {
		return rdb
	}
	for i := range wrapper.NumField() {
		if field := wrapper.Field(i); wrapper.Type().Field(i).Anonymous && field.CanInterface() && !field.IsZero() {
			if inner, ok := field.Interface().(redis.UniversalClient); ok {
				return unwrap(inner)
			}
		}
	}
	return rdb
}

// classifyClient refuses a client that cannot keep a lock exclusive. It returns nil for a client of
// one server.
func classifyClient(rdb redis.UniversalClient) (cluster clusterClient, _ error) {
	if v := reflect.ValueOf(rdb); rdb == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errs.Invalid("the Redis client is nil")
	}
	const instead = "pass a *redis.Client or a *redis.ClusterClient"
	switch inner := unwrap(rdb).(type) {
	case *redis.Ring, *redis.MultiDBClient:
		return nil, errs.Invalid("a Ring or MultiDBClient (%T) moves keys between servers, so two callers could hold one lock: %s", rdb, instead)
	case *redis.AutoPipeliner:
		return nil, errs.Invalid("an AutoPipeliner cannot confirm replication: pass the client under it")
	case clusterClient:
		cluster = inner
	case *redis.Client:
	default:
		// With no keys this does no I/O, and only a client of several servers objects.
		if rdb.Watch(context.Background(), func(*redis.Tx) error { return nil }) != nil {
			return nil, errs.Invalid("%T hides a client of several servers: %s", rdb, instead)
		}
	}
	return cluster, nil
}

// isFailover reports whether a client finds its primary through Sentinel. go-redis gives no other
// sign than this made-up address.
func isFailover(client *redis.Client) bool {
	return client != nil && client.Options().Addr == "FailoverClient"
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

// A onceCmd is a command that go-redis does not send again by itself. The transport must know of
// every attempt.
type onceCmd struct{ *redis.StringCmd }

func (onceCmd) NoRetry() bool { return true }

func queueOnce(pipe redis.Pipeliner, args ...any) *redis.StringCmd {
	cmd := redis.NewStringCmd(context.Background(), args...)
	_ = pipe.Process(context.Background(), onceCmd{cmd}) // only queues
	return cmd
}

// dropIdleConnections makes the next round trips use new connections. go-redis finds out that a
// connection is dead, or leads to a former primary, only by using it, and one at a time. It has no
// call to empty a pool, but it drops a connection on which a write times out.
func dropIdleConnections(client *redis.Client) {
	stats := client.PoolStats()
	idle := stats.IdleConns
	if pipeline := stats.PipelineStats; pipeline != nil {
		// Pipelines spill into the main pool only when their own is used up.
		size := client.Options().PipelinePoolSize
		if size <= 0 {
			size = redis.DefaultPipelinePoolSize
		}
		if int(pipeline.TotalConns-pipeline.IdleConns) < size {
			idle = pipeline.IdleConns
		}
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
