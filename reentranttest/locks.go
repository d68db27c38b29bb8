// Package reentranttest gives a test a real lock client that needs no server, and lets it make a
// name busy or lose a hold.
package reentranttest

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
)

// patience turns a wait that would never end into a failure that says why.
const patience = 30 * time.Second

// Locks is a lock client on a miniredis of its own. Give its Client to the code under test. Its
// methods may be called from any goroutine, and report misuse with the test's Errorf.
type Locks struct {
	*reentrant.Client

	tb     testing.TB
	rival  *reentrant.Client // stands for another process
	levels *levels
}

// New returns a client that is closed, with its server, when the test ends.
func New(tb testing.TB, opts ...reentrant.Option) *Locks {
	tb.Helper()
	server := miniredis.RunT(tb)
	server.ClockTTL(true)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	tb.Cleanup(func() { _ = rdb.Close() })

	newClient := func(before, after reentrant.Hooks) *reentrant.Client {
		tb.Helper()
		client, err := reentrant.New(rdb, slices.Concat(
			[]reentrant.Option{reentrant.WithHooks(before)},
			opts,
			// miniredis has no replicas, whatever the options of production say.
			[]reentrant.Option{reentrant.WithReplicas(0), reentrant.WithHooks(after)},
		)...)
		if err != nil {
			tb.Fatal(err)
		}
		tb.Cleanup(func() { _ = client.Close() })
		return client
	}

	l := &Locks{tb: tb, levels: newLevels(), rival: newClient(reentrant.Hooks{}, reentrant.Hooks{})}
	// In this order, Lose knows of a hold before the test's own hooks do, and returns after them.
	l.Client = newClient(reentrant.Hooks{Acquired: l.levels.acquired}, reentrant.Hooks{Ended: l.levels.ended})
	return l
}

// Busy has another client hold name until free is called or the test ends. The name must be free.
// That client has New's options, so hooks among them see its hold too.
func (l *Locks) Busy(name string, opts ...reentrant.LockOption) (free func()) {
	l.tb.Helper()
	_, hold, err := l.rival.TryLock(context.Background(), name, opts...)
	if err != nil {
		l.tb.Errorf("reentranttest: Busy: %v", err)
		return func() {}
	}
	return sync.OnceFunc(func() {
		if err := hold.Unlock(); err != nil {
			l.tb.Errorf("reentranttest: Busy: %v", err)
		}
	})
}

// AwaitHeld returns once the client holds name. It is for code that locks in the background.
func (l *Locks) AwaitHeld(name string) {
	l.tb.Helper()
	if !l.levels.await(name, func(fences []int64) bool { return len(fences) > 0 }) {
		l.tb.Errorf("reentranttest: AwaitHeld: %q was not locked within %v", name, patience)
	}
}

// Lose takes name away from all of its holders. When it returns, the client's holds have been cancelled
// with [reentrant.ErrLost], and the name is free or has gone to the next in line.
func (l *Locks) Lose(name string) {
	l.tb.Helper()
	doomed := l.levels.fences(name)
	if len(doomed) == 0 {
		l.tb.Errorf("reentranttest: Lose: %q is not held", name)
		return
	}
	if err := l.ForceUnlock(context.Background(), name); err != nil {
		l.tb.Errorf("reentranttest: Lose: %v", err)
		return
	}
	newest := slices.Max(doomed)
	if !l.levels.await(name, func(fences []int64) bool { return len(fences) == 0 || slices.Min(fences) > newest }) {
		l.tb.Errorf("reentranttest: Lose: the hooks did not hear of the loss of %q within %v", name, patience)
	}
}
