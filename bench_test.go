package reentrant_test

import (
	"context"
	"errors"
	"flag"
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

var large = flag.Bool("large", false, "also run the benchmarks that take minutes or gigabytes")

func requireLarge(b *testing.B) {
	if !*large {
		b.Skip("needs -large")
	}
}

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

func distinctNames(b *testing.B, rdb redis.UniversalClient, goroutines int) {
	c := clientOn(b, rdb)
	// A new server grants nothing at first. These are enough names to wait for every primary of a Cluster.
	names := make([]string, 100)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	check(b, c.DoAll(b.Context(), names, nothing))
	crowd(b, goroutines, func(name string) error { return lockAndUnlock(context.Background(), c, name) })
}

func BenchmarkDistinctNames(b *testing.B) {
	b.Run("standalone", func(b *testing.B) {
		rdb := benchServer(b)
		distinctNames(b, rdb, 512)
		scriptTime(b, rdb)
	})
	b.Run("can-evict", func(b *testing.B) {
		rdb := redistest.Start(b, "maxmemory 1gb", "maxmemory-policy volatile-lru").Client(b)
		distinctNames(b, rdb, 512)
		scriptTime(b, rdb)
	})
	b.Run("goroutines=10000", func(b *testing.B) {
		redistest.Require(b)
		rdb := benchServer(b)
		distinctNames(b, rdb, 10_000)
		scriptTime(b, rdb)
	})
	b.Run("replica", func(b *testing.B) {
		primary := redistest.Start(b)
		primary.StartReplica(b)
		distinctNames(b, primary.Client(b), 512)
	})
	b.Run("cluster", func(b *testing.B) { distinctNames(b, redistest.StartCluster(b, false).Client(b), 512) })
}

// ownPlace keeps a waiter from sharing a place in line with others of its client. So it costs Redis
// what a waiter in a process of its own would, and its label.
var ownPlace = reentrant.Label("x")

// A benchLine is goroutines of one client that wait for "hot", and line up again after each turn.
type benchLine struct {
	rdb    *redis.Client
	client *reentrant.Client
	gate   *reentrant.Hold // keeps them all waiting until it is unlocked

	turnsLeft atomic.Int64
	finished  chan struct{} // closed after b.N turns
}

// withLines runs bench on a line of each length, whose waiters have the given options.
func withLines(b *testing.B, bench func(*testing.B, *benchLine), opts ...reentrant.LockOption) {
	for _, waiters := range []int{10, 1000, 10_000} {
		b.Run(fmt.Sprintf("waiters=%d", waiters), func(b *testing.B) {
			if waiters > 10 {
				redistest.Require(b)
			}
			l := &benchLine{rdb: benchServer(b), finished: make(chan struct{})}
			l.client = clientOn(b, l.rdb)
			l.turnsLeft.Store(int64(b.N))
			var err error
			_, l.gate, err = l.client.Lock(b.Context(), "hot")
			check(b, err)

			var group sync.WaitGroup
			defer group.Wait()
			ctx, stop := context.WithCancel(b.Context())
			defer stop()
			for range waiters {
				group.Go(func() {
					for ctx.Err() == nil {
						_ = l.client.Do(ctx, "hot", l.turn, opts...)
					}
				})
			}
			redistest.Eventually(b, "the line has formed", func() bool {
				state, _ := l.client.Inspect(ctx, "hot")
				return len(state.Waiters) == waiters
			})

			l.rdb.ConfigResetStat(ctx)
			b.ResetTimer()
			bench(b, l)
			b.StopTimer()
			scriptTime(b, l.rdb)
		})
	}
}

func (l *benchLine) turn(context.Context) error {
	if l.turnsLeft.Add(-1) == 0 {
		close(l.finished)
	}
	return nil
}

// Each op is one hand-off and one joining of the line, at the given length.
func BenchmarkHotName(b *testing.B) {
	takeTurns := func(b *testing.B, l *benchLine) {
		check(b, l.gate.Unlock())
		<-l.finished
	}
	b.Run("own-places", func(b *testing.B) { withLines(b, takeTurns, ownPlace) })
	b.Run("shared-places", func(b *testing.B) { withLines(b, takeTurns) })
}

// Each op is joining a line of the given length and leaving it again.
func BenchmarkJoinAndLeave(b *testing.B) {
	withLines(b, func(b *testing.B, l *benchLine) {
		for b.Loop() {
			err := lockAndUnlock(b.Context(), l.client, "hot", ownPlace, reentrant.MaxWait(time.Nanosecond))
			if !errors.Is(err, reentrant.ErrBusy) {
				b.Fatal(err)
			}
		}
	}, ownPlace)
}

// Each op lists a line of the given length.
func BenchmarkInspect(b *testing.B) {
	withLines(b, func(b *testing.B, l *benchLine) {
		for b.Loop() {
			_, err := l.client.Inspect(b.Context(), "hot")
			check(b, err)
		}
	}, ownPlace)
}

// Each op starts the waiters on a held name, frees it once they all wait, and ends when each has had a turn.
func BenchmarkServeAll(b *testing.B) {
	for _, waiters := range []int{1000, 100_000} {
		b.Run(fmt.Sprintf("waiters=%d", waiters), func(b *testing.B) {
			if waiters > 1000 {
				requireLarge(b)
			}
			redistest.Require(b)
			var waiting atomic.Int64
			c := clientOn(b, benchServer(b), reentrant.WithHooks(reentrant.Hooks{
				Waiting: func(context.Context, reentrant.WaitEvent) { waiting.Add(1) },
			}))
			check(b, lockAndUnlock(b.Context(), c, "warm-up"))

			var liningUp time.Duration
			for b.Loop() {
				ctx, stop := context.WithTimeout(b.Context(), 2*redistest.Patience)
				began := time.Now()
				_, gate, err := c.Lock(ctx, "hot")
				check(b, err)
				waiting.Store(0)
				var served atomic.Int64
				var group errgroup.Group
				for range waiters {
					group.Go(func() error {
						return c.Do(ctx, "hot", func(context.Context) error { served.Add(1); return nil })
					})
				}
				redistest.Eventually(b, "all wait", func() bool { return waiting.Load() == int64(waiters) })
				liningUp += time.Since(began)
				err = errors.Join(gate.Unlock(), group.Wait())
				stop()
				if err != nil {
					b.Fatalf("%d were served: %v", served.Load(), err)
				}
			}
			b.ReportMetric(liningUp.Seconds()/float64(b.N), "s-until-all-wait")
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s-until-all-served")
		})
	}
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

// Each op is a chain of three nested calls, or a turn on a name that two goroutines share. The lock
// passes between those two through Redis, or within the client where they share a place.
func BenchmarkManyNames(b *testing.B) {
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
	pairs := func(opts ...reentrant.LockOption) func(*testing.B) {
		return func(b *testing.B) {
			run(b, func(c *reentrant.Client, name string) error {
				number, _ := strconv.Atoi(name)
				return c.Do(context.Background(), strconv.Itoa(number/2), nothing, opts...)
			})
		}
	}
	b.Run("pairs/own-places", pairs(ownPlace))
	b.Run("pairs/shared-places", pairs())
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

// Each op keeps all the holds for one lease. That is 6 s, so use -benchtime 5x for 30 s.
// A million holds have a lease of a minute, and so need as many renewals a second as 100,000.
func BenchmarkRenewal(b *testing.B) {
	for _, holds := range []int{1000, 10_000, 100_000, 1_000_000} {
		b.Run(fmt.Sprintf("holds=%d", holds), func(b *testing.B) {
			lease := 6 * time.Second
			if holds > 100_000 {
				requireLarge(b)
				lease = time.Minute
			}
			if holds > 1000 {
				redistest.Require(b)
			}
			rdb := benchServer(b)
			var renewed, lost atomic.Int64
			trips, c := countTrips(rdb), clientOn(b, rdb, reentrant.WithLease(lease), reentrant.WithHooks(reentrant.Hooks{
				Renewed: func(reentrant.RenewEvent) { renewed.Add(1) },
				Ended:   func(context.Context, reentrant.EndEvent) { lost.Add(1) },
			}))
			// A program keeps its Holds. The slice is made first, so that it does not count.
			kept := make([]*reentrant.Hold, holds)
			heapBefore := liveHeap()
			var takers errgroup.Group
			takers.SetLimit(512)
			for i := range holds {
				takers.Go(func() (err error) {
					_, kept[i], err = c.Lock(context.Background(), strconv.Itoa(i))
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
			runtime.KeepAlive(kept)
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
