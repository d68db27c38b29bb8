package transport

import (
	"context"
	"fmt"
	"reflect"
	"slices"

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
	inner := unwrap(rdb)
	switch fmt.Sprintf("%T", inner) { // by name, because older versions of go-redis lack some of these
	case "*redis.Ring", "*redis.MultiDBClient":
		return nil, errs.Invalid("a Ring or MultiDBClient (%T) moves keys between servers, so two callers could hold one lock: %s", rdb, instead)
	case "*redis.AutoPipeliner":
		return nil, errs.Invalid("an AutoPipeliner cannot confirm replication: pass the client under it")
	}
	switch inner := inner.(type) {
	case clusterClient:
		cluster = inner
	case *redis.Client:
	default:
		if hasSeveralServers(rdb) {
			return nil, errs.Invalid("%T hides a client of several servers: %s", rdb, instead)
		}
	}
	return cluster, nil
}

// hasSeveralServers relies on Watch with no keys, to which only such a client objects. It does no I/O.
func hasSeveralServers(rdb redis.UniversalClient) bool {
	ended, cancel := context.WithCancel(context.Background())
	cancel() // or older versions of go-redis would connect to send UNWATCH
	return rdb.Watch(ended, func(*redis.Tx) error { return nil }) != nil
}

// isFailover reports whether a client finds its primary through Sentinel. go-redis gives no other
// sign than this made-up address.
func isFailover(client *redis.Client) bool {
	return client != nil && client.Options().Addr == "FailoverClient"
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

// exec sends a pipeline, and leaves each command with its result or an error. Older versions of go-redis
// mark none of them if the server refuses the connection, as for a wrong password.
func exec(ctx context.Context, pipe redis.Pipeliner) error {
	cmds, err := pipe.Exec(ctx)
	if err != nil && !slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return cmd.Err() != nil }) {
		for _, cmd := range cmds {
			cmd.SetErr(err)
		}
	}
	return err
}
