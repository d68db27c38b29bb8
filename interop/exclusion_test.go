package interop

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s = %v, want %v", what, err, want)
	}
}

func newLocks(t *testing.T, rdb redis.UniversalClient) *reentrant.Client {
	locks, err := reentrant.New(rdb,
		reentrant.WithPrefix(""),        // the name is the key, as in the other libraries
		reentrant.WithRedissonWakeups(), // only if Redisson shares the keys
	)
	must(t, err)
	return redistest.Closing(t, locks)
}

// A fleet is this library and another on one Redis.
type fleet struct {
	rdb    redis.UniversalClient
	ours   *reentrant.Client
	theirs peer
}

func TestOneServer(t *testing.T) {
	for library, start := range map[string]func(t *testing.T, addr string) peer{
		"redsync":   startRedsync,
		"redislock": startRedislock,
		"Jedis":     func(t *testing.T, addr string) peer { return startJava(t, "jedis", addr) },
		"Redisson":  func(t *testing.T, addr string) peer { return startJava(t, "redisson", addr) },
	} {
		t.Run(library, func(t *testing.T) {
			server := redistest.Start(t)
			testFleet(t, server.Client(t), start(t, server.Addr))
		})
	}
}

func TestRedissonOnACluster(t *testing.T) {
	cluster := redistest.StartCluster(t, false)
	testFleet(t, cluster.Client(t), startJava(t, "redisson-cluster", cluster.Servers[0].Addr))
}

func testFleet(t *testing.T, rdb redis.UniversalClient, theirs peer) {
	f := fleet{rdb, newLocks(t, rdb), theirs}
	for _, tc := range []struct {
		name string
		test func(t *testing.T, key string)
	}{
		{"their lock keeps us out", f.theirLockKeepsUsOut},
		{"we wait for their release", f.weWaitForTheirRelease},
		{"our lock keeps them out", f.ourLockKeepsThemOut},
		{"their late release leaves our lock", f.theirLateReleaseLeavesOurLock},
		{"our late release leaves their lock", f.ourLateReleaseLeavesTheirLock},
		{"they wait for our release", f.theyWaitForOurRelease},
		{"they wait on a key with a {tag}", f.theyWaitForOurRelease}, // Redisson names its channel differently
		{"they wait for our whole line", f.theyWaitForOurWholeLine},
	} {
		// After a failure the peer may still be waiting, and would not answer the next test.
		if !t.Run(tc.name, func(t *testing.T) { tc.test(t, tc.name) }) {
			return
		}
	}
}

// lock takes a lease that outlasts the test, so a Redisson waiter gets in only by being woken.
func (f fleet) lock(ctx context.Context, t *testing.T, key string, opts ...reentrant.LockOption) (context.Context, *reentrant.Hold) {
	t.Helper()
	lockCtx, hold, err := f.ours.TryLock(ctx, key, append(opts, reentrant.Lease(time.Hour))...)
	must(t, err)
	return lockCtx, hold
}

func doNothing(context.Context) error { return nil }

func (f fleet) theirLockKeepsUsOut(t *testing.T, key string) {
	ctx := t.Context()
	must(t, f.theirs.tryLock(key))
	wantError(t, "a writer", f.ours.Do(ctx, key, doNothing, reentrant.MaxWait(0)), reentrant.ErrBusy)
	wantError(t, "a reader", f.ours.Do(ctx, key, doNothing, reentrant.MaxWait(0), reentrant.Shared()), reentrant.ErrBusy)
	wantError(t, "ForceUnlock", f.ours.ForceUnlock(ctx, key), reentrant.ErrBusy)
	if state, err := f.ours.Inspect(ctx, key); err != nil || state.Mode != reentrant.ModeForeign || state.TTL <= 0 {
		t.Errorf("Inspect = %+v, %v; want a foreign lock with a TTL", state, err)
	}
	must(t, f.theirs.unlock(key))
	must(t, f.ours.Do(ctx, key, doNothing, reentrant.MaxWait(0)))
}

func (f fleet) weWaitForTheirRelease(t *testing.T, key string) {
	must(t, f.theirs.tryLock(key))
	before := f.scriptCalls(t, key)
	result := make(chan error, 1)
	var releasing atomic.Bool
	go func() {
		result <- f.ours.Do(t.Context(), key, func(context.Context) error {
			if !releasing.Load() {
				return errors.New("we got in before their release")
			}
			return nil
		}, reentrant.MaxWait(redistest.Patience))
	}()
	// Behind a foreign lock there is no line to look at.
	redistest.Eventually(t, "we have asked again", func() bool { return f.scriptCalls(t, key) >= before+2 })
	releasing.Store(true)
	must(t, f.theirs.unlock(key))
	must(t, <-result)
}

// scriptCalls returns how often the server that has key has run EVALSHA.
func (f fleet) scriptCalls(t *testing.T, key string) (calls int) {
	var server redis.Cmdable = f.rdb
	if cluster, ok := f.rdb.(*redis.ClusterClient); ok {
		var err error
		server, err = cluster.MasterForKey(t.Context(), key)
		must(t, err)
	}
	if _, stats, ok := strings.Cut(server.Info(t.Context(), "commandstats").Val(), "cmdstat_evalsha:"); ok {
		_, err := fmt.Sscanf(stats, "calls=%d", &calls)
		must(t, err)
	}
	return calls
}

func (f fleet) ourLockKeepsThemOut(t *testing.T, key string) {
	for _, opts := range [][]reentrant.LockOption{nil, {reentrant.Shared()}, {reentrant.Limit(2)}} {
		lockCtx, outer := f.lock(t.Context(), t, key, opts...)
		wantError(t, "their attempt", f.theirs.tryLock(key), errRefused)
		_, inner := f.lock(lockCtx, t, key, opts...)
		must(t, inner.Unlock())
		wantError(t, "their attempt after an inner release", f.theirs.tryLock(key), errRefused)
		must(t, outer.Unlock())
		must(t, f.theirs.tryLock(key))
		must(t, f.theirs.unlock(key))
	}
}

func (f fleet) theirLateReleaseLeavesOurLock(t *testing.T, key string) {
	must(t, f.theirs.tryLock(key))
	must(t, f.rdb.Del(t.Context(), key).Err()) // as if it had expired
	_, hold := f.lock(t.Context(), t, key)
	if f.theirs.unlock(key) == nil {
		t.Error("their release of a lost lock succeeded")
	}
	must(t, hold.Unlock())
}

func (f fleet) ourLateReleaseLeavesTheirLock(t *testing.T, key string) {
	_, hold := f.lock(t.Context(), t, key)
	must(t, f.rdb.Del(t.Context(), key).Err()) // as if it had expired
	must(t, f.theirs.tryLock(key))
	wantError(t, "our release", hold.Unlock(), reentrant.ErrLost)
	must(t, f.theirs.unlock(key))
}

func (f fleet) theyWaitForOurRelease(t *testing.T, key string) {
	_, hold := f.lock(t.Context(), t, key)
	f.theyWait(t, key, func() { must(t, hold.Unlock()) })
}

func (f fleet) theyWaitForOurWholeLine(t *testing.T, key string) {
	_, first := f.lock(t.Context(), t, key)
	f.theyWait(t, key, func() {
		second := make(chan error, 1)
		go func() { second <- f.ours.Do(t.Context(), key, doNothing, reentrant.MaxWait(redistest.Patience)) }()
		redistest.Eventually(t, "our second caller is in line", func() bool {
			state, _ := f.ours.Inspect(t.Context(), key)
			return len(state.Waiters) == 1
		})
		must(t, first.Unlock())
		must(t, <-second) // it came after them, and would time out had they gone first
	})
}

// theyWait checks that the peer waits for key, and gets it once release has run.
func (f fleet) theyWait(t *testing.T, key string, release func()) {
	var waited bool
	must(t, f.theirs.lock(key, func() {
		waited = true
		release()
	}))
	if !waited {
		t.Error("they got in without waiting")
	}
	must(t, f.theirs.unlock(key))
}

// This is why the redislock peer needs busyOnWrongType.
func TestPlainRedislockIsKeptOutWithAnError(t *testing.T) {
	rdb := redistest.Start(t).Client(t)
	must(t, newLocks(t, rdb).Do(t.Context(), "a", func(ctx context.Context) error {
		_, err := redislock.Obtain(ctx, rdb, "a", time.Hour, &redislock.Options{
			RetryStrategy: redislock.LimitRetry(callingBackoff(func() { t.Error("redislock retried") }), 1),
		})
		if err == nil || !strings.Contains(err.Error(), "WRONGTYPE") {
			t.Errorf("Obtain = %v, want WRONGTYPE", err)
		}
		return nil
	}))
}
