package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
)

const (
	keysPerScan = 1000
	inspectors  = 512 // the library sends concurrent calls together
)

var globQuoting = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

type listCommand struct {
	JSON  bool   `help:"Write a JSON array."`
	Start string `arg:"" optional:"" name:"prefix" help:"Show only the names that begin with this text."`
}

func (c *listCommand) Run(s *server) error {
	ctx := context.Background()
	names, err := s.scan(ctx, c.Start)
	if err != nil {
		return redisError(fmt.Errorf("list: %w", err))
	}
	locks, err := s.inspectAll(ctx, names)
	if err != nil {
		return redisError(err)
	}
	now := s.now(ctx)
	if !c.JSON {
		return writeLocks(os.Stdout, now, locks...)
	}
	objects := make([]lockJSON, len(locks))
	for i, lock := range locks {
		objects[i] = newLockJSON(lock, now)
	}
	return writeJSON(os.Stdout, objects)
}

// scan returns, in byte order, the names that begin with start and whose keys are hashes.
func (s *server) scan(ctx context.Context, start string) ([]string, error) {
	pattern := globQuoting.Replace(s.prefix.LockKey(start)) + "*"
	var mu sync.Mutex // guards names
	var names []string
	err := s.forEachPrimary(ctx, func(ctx context.Context, primary redis.Cmdable) error {
		keys := primary.ScanType(ctx, 0, pattern, keysPerScan, "hash").Iterator()
		for key := range keys.Vals(ctx) {
			name := s.prefix.Name(key)
			mu.Lock()
			names = append(names, name)
			mu.Unlock()
		}
		return keys.Err()
	})
	slices.Sort(names)
	return slices.Compact(names), err // SCAN may repeat a key
}

func (s *server) forEachPrimary(ctx context.Context, visit func(context.Context, redis.Cmdable) error) error {
	if cluster, ok := s.rdb.(*redis.ClusterClient); ok {
		return cluster.ForEachMaster(ctx, func(ctx context.Context, primary *redis.Client) error { return visit(ctx, primary) })
	}
	return visit(ctx, s.rdb)
}

// inspectAll returns those of names that are this library's locks and are still in use.
func (s *server) inspectAll(ctx context.Context, names []string) ([]namedState, error) {
	locks := make([]namedState, len(names))
	var taken atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(inspectors, len(names)) {
		group.Go(func() error {
			for i := taken.Add(1) - 1; i < int64(len(names)); i = taken.Add(1) - 1 {
				state, err := s.locks.Inspect(ctx, names[i])
				if err != nil && !errors.Is(err, reentrant.ErrInvalid) && !s.isNoLock(ctx, names[i]) {
					return err
				}
				locks[i] = namedState{names[i], state}
			}
			return nil
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(locks, func(lock namedState) bool {
		return lock.Mode == reentrant.ModeForeign || lock.Mode == reentrant.ModeFree && len(lock.Waiters) == 0
	}), err
}

// isNoLock tells other data under the prefix, which Inspect refuses, from a failure of Redis.
func (s *server) isNoLock(ctx context.Context, name string) bool {
	ttl, err := s.rdb.PTTL(ctx, s.prefix.LockKey(name)).Result()
	return err == nil && ttl < 0
}
