package main

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/protocol"
)

// clusterProbes is so many keys that one is all but sure to be on another node, if there is one.
const clusterProbes = 24

// refuseClusterNode returns an OnConnect that fails with MOVED on one node of a larger Cluster. That node
// answers for its own keys, so some names would seem to work, and list would leave out the others.
func refuseClusterNode(prefix protocol.Prefix) func(context.Context, *redis.Conn) error {
	var passed atomic.Bool
	return func(ctx context.Context, conn *redis.Conn) error {
		if passed.Load() {
			return nil
		}
		pipe := conn.Pipeline()
		for i := range clusterProbes {
			pipe.PTTL(ctx, prefix.LockKey(strconv.Itoa(i)))
		}
		replies, err := pipe.Exec(ctx)
		for _, reply := range replies {
			if _, moved := redis.IsMovedError(reply.Err()); moved {
				return reply.Err()
			}
		}
		if errors.As(err, new(redis.Error)) {
			return nil // the real request will meet that too, if it matters
		}
		passed.Store(err == nil)
		return err
	}
}
