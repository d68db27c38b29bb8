package reentrant_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

var announceServer sync.Once

func hasRealServer() bool {
	_, err := redistest.Binary()
	return err == nil
}

// benchServer starts a real server if there is one, and says once which it is.
func benchServer(b *testing.B) *redis.Client {
	var rdb *redis.Client
	note := ""
	if hasRealServer() {
		rdb = redistest.Start(b).Client(b)
	} else {
		rdb, note = redistest.Client(b, redistest.Mini(b)), " (install redis-server for figures that mean something)"
	}
	announceServer.Do(func() { fmt.Println("server: " + redistest.Describe(rdb) + note) })
	return rdb
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func lockAndUnlock(ctx context.Context, c *reentrant.Client, name string, opts ...reentrant.LockOption) error {
	_, h, err := c.Lock(ctx, name, opts...)
	if err != nil {
		return err
	}
	return h.Unlock()
}

// crowd shares b.N calls of work among goroutines, which have numbers from 0 as their names.
func crowd(b *testing.B, goroutines int, work func(name string) error) {
	check(b, work("warm-up"))
	b.ReportAllocs()
	b.ResetTimer()
	var done atomic.Int64
	var group errgroup.Group
	for i := range goroutines {
		group.Go(func() (err error) {
			for name := strconv.Itoa(i); err == nil && done.Add(1) <= int64(b.N); {
				err = work(name)
			}
			return err
		})
	}
	check(b, group.Wait())
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "locks/s")
}

// scriptTime reports Redis's time in scripts since the server started or its statistics were reset.
func scriptTime(b *testing.B, rdb *redis.Client) {
	var calls, micros float64
	stats := rdb.InfoMap(b.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha")
	if _, err := fmt.Sscanf(stats, "calls=%f,usec=%f", &calls, &micros); err == nil {
		b.ReportMetric(micros/float64(b.N), "lua-µs/op")
		b.ReportMetric(micros/calls, "lua-µs/call")
	}
	var median, p99 float64
	stats = rdb.InfoMap(b.Context(), "latencystats").Item("Latencystats", "latency_percentiles_usec_evalsha")
	if _, err := fmt.Sscanf(stats, "p50=%f,p99=%f", &median, &p99); err == nil {
		b.ReportMetric(p99, "lua-p99-µs/call")
	}
}

func BenchmarkLoneCaller(b *testing.B) {
	b.Run("lock", func(b *testing.B) {
		rdb := benchServer(b)
		trips, c := countTrips(rdb), clientOn(b, rdb)
		crowd(b, 1, func(name string) error {
			if name == "warm-up" {
				defer trips.Store(0)
			}
			return lockAndUnlock(context.Background(), c, name)
		})
		b.ReportMetric(float64(trips.Load())/float64(b.N), "trips/op")
		scriptTime(b, rdb)
	})
	b.Run("two-pings", func(b *testing.B) {
		rdb, ctx := benchServer(b), context.Background()
		crowd(b, 1, func(string) error { return errors.Join(rdb.Ping(ctx).Err(), rdb.Ping(ctx).Err()) })
	})
}

func distinctNames(b *testing.B, rdb redis.UniversalClient) {
	c := clientOn(b, rdb)
	crowd(b, 512, func(name string) error { return lockAndUnlock(context.Background(), c, name) })
}

func BenchmarkDistinctNames(b *testing.B) {
	b.Run("standalone", func(b *testing.B) {
		rdb := benchServer(b)
		distinctNames(b, rdb)
		scriptTime(b, rdb)
	})
	b.Run("replica", func(b *testing.B) {
		primary := redistest.Start(b)
		primary.StartReplica(b)
		distinctNames(b, primary.Client(b))
	})
	b.Run("cluster", func(b *testing.B) { distinctNames(b, redistest.StartCluster(b, false).Client(b)) })
}

// Each op is one hand-off and one joining of the line, at the given length.
func BenchmarkHotName(b *testing.B) {
	for _, waiters := range []int{10, 1000, 10_000} {
		b.Run(fmt.Sprintf("waiters=%d", waiters), func(b *testing.B) {
			rdb := benchServer(b)
			c := clientOn(b, rdb)
			ctx, stop := context.WithCancel(b.Context())
			var turns int // guarded by the lock
			finished := make(chan struct{})
			gate, line := lineUp(ctx, b, c, waiters, func() {
				if turns++; turns == b.N {
					close(finished)
				}
			})
			rdb.ConfigResetStat(ctx)
			b.ResetTimer()
			check(b, gate.Unlock())
			<-finished
			b.StopTimer()
			scriptTime(b, rdb)
			stop()
			line.Wait()
		})
	}
}

// Each op is joining a line of the given length and leaving it again.
func BenchmarkJoinAndLeave(b *testing.B) {
	for _, waiters := range []int{10, 1000, 10_000} {
		b.Run(fmt.Sprintf("waiters=%d", waiters), func(b *testing.B) {
			c := clientOn(b, benchServer(b))
			ctx, stop := context.WithCancel(b.Context())
			_, line := lineUp(ctx, b, c, waiters, func() {})
			for b.Loop() {
				if err := lockAndUnlock(ctx, c, "hot", reentrant.MaxWait(time.Nanosecond)); !errors.Is(err, reentrant.ErrBusy) {
					b.Fatal(err)
				}
			}
			stop()
			line.Wait()
		})
	}
}

// Each op lists a line of the given length.
func BenchmarkInspect(b *testing.B) {
	for _, waiters := range []int{10, 1000, 10_000} {
		b.Run(fmt.Sprintf("waiters=%d", waiters), func(b *testing.B) {
			rdb := benchServer(b)
			c := clientOn(b, rdb)
			ctx, stop := context.WithCancel(b.Context())
			_, line := lineUp(ctx, b, c, waiters, func() {})
			rdb.ConfigResetStat(ctx)
			for b.Loop() {
				_, err := c.Inspect(ctx, "hot")
				check(b, err)
			}
			scriptTime(b, rdb)
			stop()
			line.Wait()
		})
	}
}

// lineUp holds "hot" until waiters stand in line for it. Each then runs turn again and again.
func lineUp(ctx context.Context, b *testing.B, c *reentrant.Client, waiters int, turn func()) (*reentrant.Hold, *sync.WaitGroup) {
	if waiters > 10 {
		redistest.Require(b)
	}
	_, gate, err := c.Lock(ctx, "hot")
	check(b, err)
	var line sync.WaitGroup
	for range waiters {
		line.Go(func() {
			for ctx.Err() == nil {
				_ = c.Do(ctx, "hot", func(context.Context) error { turn(); return nil })
			}
		})
	}
	redistest.Eventually(b, "the line has formed", func() bool {
		state, _ := c.Inspect(ctx, "hot")
		return len(state.Waiters) == waiters
	})
	return gate, &line
}

// Each op is one re-entry and its release, in chains of the given depth under one hold.
func BenchmarkNesting(b *testing.B) {
	for _, mode := range []string{"counted", "local"} {
		for _, depth := range []int{1, 8, 1000} {
			b.Run(fmt.Sprintf("%s/depth=%d", mode, depth), func(b *testing.B) {
				var opts []reentrant.Option
				if mode == "local" {
					opts = append(opts, reentrant.WithLocalReentry())
				}
				c := clientOn(b, benchServer(b), opts...)
				lockCtx, _, err := c.Lock(b.Context(), "a")
				check(b, err)
				var below int
				var descend func(context.Context) error
				descend = func(ctx context.Context) error {
					if below--; below < 0 {
						return nil
					}
					return c.Do(ctx, "a", descend)
				}
				b.ReportAllocs()
				b.ResetTimer()
				for left := b.N; left > 0; left -= depth {
					below = min(depth, left)
					check(b, descend(lockCtx))
				}
			})
		}
	}
}

// Each op is a chain of three nested calls, or a turn on a name that two goroutines share.
func BenchmarkManyFullLocks(b *testing.B) {
	run := func(b *testing.B, work func(c *reentrant.Client, name string) error) {
		rdb := benchServer(b)
		c := clientOn(b, rdb)
		crowd(b, 512, func(name string) error { return work(c, name) })
		scriptTime(b, rdb)
	}
	b.Run("nested", func(b *testing.B) {
		run(b, func(c *reentrant.Client, name string) error {
			return c.Do(context.Background(), name, func(ctx context.Context) error {
				return c.Do(ctx, name, func(ctx context.Context) error { return c.Do(ctx, name, nothing) })
			})
		})
	})
	b.Run("pairs", func(b *testing.B) {
		run(b, func(c *reentrant.Client, name string) error {
			number, _ := strconv.Atoi(name)
			return c.Do(context.Background(), strconv.Itoa(number/2), nothing)
		})
	})
}

// Each op is one more reader coming and going.
func BenchmarkReaders(b *testing.B) {
	for _, readers := range []int{10, 1000} {
		b.Run(fmt.Sprintf("inside=%d", readers), func(b *testing.B) {
			c := clientOn(b, benchServer(b))
			for range readers {
				_, _, err := c.Lock(b.Context(), "a", reentrant.Shared())
				check(b, err)
			}
			for b.Loop() {
				check(b, lockAndUnlock(b.Context(), c, "a", reentrant.Shared()))
			}
		})
	}
}

// Each op keeps all the holds, whose lease is 6 s, for 6 s. Use -benchtime 5x for 30 s.
func BenchmarkRenewal(b *testing.B) {
	const lease = 6 * time.Second
	for _, holds := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprintf("holds=%d", holds), func(b *testing.B) {
			if holds > 1000 {
				redistest.Require(b)
			}
			rdb := benchServer(b)
			var renewed, lost atomic.Int64
			trips, c := countTrips(rdb), clientOn(b, rdb, reentrant.WithLease(lease), reentrant.WithHooks(reentrant.Hooks{
				Renewed: func(reentrant.RenewEvent) { renewed.Add(1) },
				Ended:   func(context.Context, reentrant.EndEvent) { lost.Add(1) },
			}))
			heapBefore := liveHeap()
			var takers errgroup.Group
			takers.SetLimit(512)
			for i := range holds {
				takers.Go(func() error {
					_, _, err := c.Lock(context.Background(), strconv.Itoa(i))
					return err
				})
			}
			check(b, takers.Wait())
			trips.Store(0)
			renewed.Store(0)
			rdb.ConfigResetStat(b.Context())

			goroutines := 0
			for b.Loop() {
				for range 600 {
					time.Sleep(lease / 600)
					goroutines = max(goroutines, runtime.NumGoroutine())
				}
			}
			b.ReportMetric(float64(lost.Load()), "lost")
			b.ReportMetric(float64(goroutines), "goroutines")
			b.ReportMetric(float64(renewed.Load())/float64(trips.Load()), "renewals/call")
			b.ReportMetric(float64(liveHeap()-heapBefore)/float64(holds), "heap-B/hold")
			scriptTime(b, rdb)
		})
	}
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the first only moves pooled objects aside
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc) //nolint:gosec // far from overflowing
}
