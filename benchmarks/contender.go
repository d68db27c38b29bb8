package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/reentrant/reentrant"
)

// A guard waits for a lock until ctx ends, runs section, and returns once the lock is released.
type guard func(ctx context.Context, name string, section func()) error

// errTimedOut marks a wait that a peer ended of its own accord. It is counted, and the caller asks again.
var errTimedOut = errors.New("timed out")

// A client is one instance of a library with connections of its own, as one process would have.
type client struct {
	guard guard
	close func() error
}

// A connector makes a client of one server, or of a Cluster if there are several addresses.
type connector func(addrs []string) (client, error)

// A class groups the contenders that a target is set against.
type class int

const (
	ours class = iota
	asShipped
	autoPipelined
	fastPolling
	inJava
	oursFlat
	noLock
)

// A contender is a library with one choice of settings.
type contender struct {
	name    string
	class   class
	connect connector
}

func (c contender) String() string { return c.name }

// library is the name without the settings, which follow a hyphen.
func (c contender) library() string {
	if c.class == noLock {
		return c.name
	}
	library, _, _ := strings.Cut(c.name, "-")
	return library
}

// redislock does not wait unless it is given an interval. This is the shorter one in its examples.
const redislockExamplePoll = 100 * time.Millisecond

var (
	// AutoPipeline has one batch in flight by default. go-redis documents these two ways to have more.
	parallelBatches = &redis.AutoPipelineOptions{MaxConcurrentBatches: 8, Unordered: true}
	fullDuplex      = &redis.AutoPipelineOptions{FullDuplex: true}

	standardContenders = []contender{
		{"reentrant", ours, connectReentrant(1)},
		{"redsync", asShipped, onGoRedis(redsyncGuard)},
		{"redislock", asShipped, onGoRedis(redislockGuard(redislockExamplePoll))},
		{"rueidislock", asShipped, connectRueidislock},
		{"redsync-auto", autoPipelined, onAutoPipeline(nil, redsyncGuard)},
		{"redislock-auto", autoPipelined, onAutoPipeline(nil, redislockGuard(redislockExamplePoll))},
		{"redsync-parallel", autoPipelined, onAutoPipeline(parallelBatches, redsyncGuard)},
		{"redislock-parallel", autoPipelined, onAutoPipeline(parallelBatches, redislockGuard(redislockExamplePoll))},
		{"redislock-1ms", fastPolling, onGoRedis(redislockGuard(time.Millisecond))},
		redisson,
	}

	extraContenders = []contender{
		{"redsync-duplex", autoPipelined, onAutoPipeline(fullDuplex, redsyncGuard)},
		{"redislock-duplex", autoPipelined, onAutoPipeline(fullDuplex, redislockGuard(redislockExamplePoll))},
	}
)

func newGoRedis(addrs []string) redis.UniversalClient {
	return redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs})
}

func onGoRedis(newGuard func(redis.UniversalClient) guard) connector {
	return func(addrs []string) (client, error) {
		rdb := newGoRedis(addrs)
		return client{newGuard(rdb), rdb.Close}, nil
	}
}

func onAutoPipeline(options *redis.AutoPipelineOptions, newGuard func(redis.UniversalClient) guard) connector {
	return func(addrs []string) (client, error) {
		rdb := newGoRedis(addrs)
		pipeline, err := rdb.AutoPipelineWithOptions(options)
		if err != nil {
			return client{}, errors.Join(err, rdb.Close())
		}
		return client{newGuard(pipeline), rdb.Close}, nil
	}
}

// connectReentrant makes clients that take each lock depth times. With default options Redis counts every level.
func connectReentrant(depth int) connector {
	return func(addrs []string) (client, error) {
		rdb := newGoRedis(addrs)
		locks, err := reentrant.New(rdb)
		if err != nil {
			return client{}, errors.Join(err, rdb.Close())
		}
		return client{
			guard: func(ctx context.Context, name string, section func()) error {
				return nest(ctx, locks, name, depth, section)
			},
			close: func() error { return errors.Join(locks.Close(), rdb.Close()) },
		}, nil
	}
}

func nest(ctx context.Context, locks *reentrant.Client, name string, depth int, section func()) error {
	ctx, hold, err := locks.Lock(ctx, name)
	if err != nil {
		return err
	}
	if depth > 1 {
		err = nest(ctx, locks, name, depth-1, section)
	} else {
		section()
	}
	return errors.Join(err, hold.Unlock())
}

func redsyncGuard(rdb redis.UniversalClient) guard {
	locks := redsync.New(goredis.NewPool(rdb))
	return func(ctx context.Context, name string, section func()) error {
		mutex := locks.NewMutex(name)
		if err := mutex.LockContext(ctx); err != nil { // whatever the error, it has run out of tries
			return fmt.Errorf("%w: %w", errTimedOut, err)
		}
		section()
		_, err := mutex.Unlock()
		return err
	}
}

func redislockGuard(poll time.Duration) func(redis.UniversalClient) guard {
	const ttl = 15 * time.Second // also how long Obtain waits
	options := &redislock.Options{RetryStrategy: redislock.LinearBackoff(poll)}
	return func(rdb redis.UniversalClient) guard {
		locks := redislock.New(rdb)
		return func(ctx context.Context, name string, section func()) error {
			lock, err := locks.Obtain(ctx, name, ttl, options)
			if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, redis.ErrPoolTimeout) {
				return fmt.Errorf("%w: %w", errTimedOut, err)
			} else if err != nil {
				return err
			}
			section()
			return lock.Release(ctx)
		}
	}
}

func connectRueidislock(addrs []string) (client, error) {
	locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption:   rueidis.ClientOption{InitAddress: addrs},
		KeyMajority:    1,
		NoLoopTracking: true,
		// The one departure from its README, and in its favour. By default a request that takes 20 ms is
		// given up, and its caller then waits for a release that on a free name never comes.
		TryNextAfter: 5 * time.Second,
	})
	if err != nil {
		return client{}, err
	}
	return client{
		guard: func(ctx context.Context, name string, section func()) error {
			_, release, err := locks.WithContext(ctx, name)
			if err != nil {
				return err
			}
			section()
			release()
			return nil
		},
		close: func() error { locks.Close(); return nil },
	}, nil
}
