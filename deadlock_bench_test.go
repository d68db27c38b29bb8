package reentrant_test

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// requestsIn counts a script call's requests with verb. A run has its verb and then the number of its last request.
func requestsIn(args []any, verb string) (requests int64) {
	before := 0
	for i := 4; i+1 < len(args); i++ {
		if word, isWord := args[i].(string); isWord {
			if end, isRun := args[i+1].(int); isRun && i > 3+args[2].(int) {
				if word == verb {
					requests += int64(end - before)
				}
				before = end
			}
		}
	}
	return requests
}

// BenchmarkDeadlockSearch counts what 10,000 slow waiters that each hold another name send in a second.
// Waiters for one name share places, and so make far fewer polls.
func BenchmarkDeadlockSearch(b *testing.B) {
	const waiters = 10_000
	if !hasRealServer() {
		b.Skip("needs redis-server")
	}
	for _, names := range []int{waiters, 1} {
		b.Run("names="+strconv.Itoa(names), func(b *testing.B) {
			rdb := benchServer(b)
			var polls, detection, calls atomic.Int64
			rdb.AddHook(pipelineHook(func(cmds []redis.Cmder) {
				for _, cmd := range cmds {
					polls.Add(requestsIn(cmd.Args(), "acquire"))
					detection.Add(requestsIn(cmd.Args(), "inspect") + requestsIn(cmd.Args(), "roster"))
					if cmd.Name() == "evalsha" {
						calls.Add(1)
					}
				}
			}))
			c := clientOn(b, rdb, reentrant.WithLease(time.Hour))
			ctx, cancel := context.WithCancel(b.Context())
			var held, done redistest.Group
			defer done.Wait()
			defer cancel()
			start := make(chan struct{})
			held.Add(waiters)
			for i := range waiters {
				done.Go(func() {
					if i < names {
						_, _, _ = c.Lock(ctx, "wanted:"+strconv.Itoa(i)) // a failure shows below, as a waiter too few
					}
					lockCtx, _, err := c.Lock(ctx, "held:"+strconv.Itoa(i))
					held.Done()
					if <-start; err == nil {
						_, _, _ = c.Lock(lockCtx, "wanted:"+strconv.Itoa(i%names))
					}
				})
			}
			held.Wait()
			close(start)
			redistest.Eventually(b, "all are waiting", func() bool { time.Sleep(200 * time.Millisecond); return len(c.Activity().Waits) == waiters })

			time.Sleep(5 * time.Second)
			first := detection.Swap(0)
			polls.Store(0)
			calls.Store(0)
			for b.Loop() {
				time.Sleep(15 * time.Second) // one round of rosters, and over before the waits are logged
			}
			b.ReportMetric(float64(first)/waiters, "first-5s-requests/waiter")
			for unit, n := range map[string]*atomic.Int64{"polls/s": &polls, "detection-requests/s": &detection, "script-calls/s": &calls} {
				b.ReportMetric(float64(n.Load())/b.Elapsed().Seconds(), unit)
			}
		})
	}
}

// BenchmarkDeadlineErrors reports the share of waits that meet their deadline and can name the holder.
func BenchmarkDeadlineErrors(b *testing.B) {
	c, named := clientOn(b, benchServer(b)), 0.0
	_, _, err := c.Lock(b.Context(), "a", reentrant.Label("export"))
	check(b, err)
	for b.Loop() {
		ctx, cancel := context.WithTimeout(b.Context(), 100*time.Millisecond)
		if err := c.Do(ctx, "a", nothing); strings.Contains(err.Error(), `("export") for `) {
			named++
		}
		cancel()
	}
	b.ReportMetric(named/float64(b.N), "named/op")
}
