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

// verbCount is the requests with one verb, and the script calls that had any.
type verbCount struct{ requests, calls atomic.Int64 }

// add counts the runs of verb in a script call. A run has its verb and then the number of its last request.
func (n *verbCount) add(args []any, verb string) {
	found, before := false, 0
	for i := 4; i+1 < len(args); i++ {
		if word, isWord := args[i].(string); isWord {
			if end, isRun := args[i+1].(int); isRun && i > 3+args[2].(int) {
				if word == verb {
					found = true
					n.requests.Add(int64(end - before))
				}
				before = end
			}
		}
	}
	if found {
		n.calls.Add(1)
	}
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
			var polls, reads, rosters verbCount
			rdb.AddHook(pipelineHook(func(cmds []redis.Cmder) {
				for _, cmd := range cmds {
					polls.add(cmd.Args(), "acquire")
					reads.add(cmd.Args(), "inspect")
					rosters.add(cmd.Args(), "roster")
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

			take := func(n *verbCount) (requests, calls float64) {
				return float64(n.requests.Swap(0)), float64(n.calls.Swap(0))
			}
			time.Sleep(5 * time.Second)
			firstReads, _ := take(&reads)
			firstRosters, _ := take(&rosters)
			take(&polls)
			for b.Loop() {
				time.Sleep(6 * time.Second) // whole numbers of polls and of searches
			}
			b.ReportMetric((firstReads+firstRosters)/waiters, "first-5s-requests/waiter")
			for name, n := range map[string]*verbCount{"poll": &polls, "search": &reads} {
				requests, calls := take(n)
				b.ReportMetric(requests/b.Elapsed().Seconds(), name+"-requests/s")
				b.ReportMetric(calls/b.Elapsed().Seconds(), name+"-calls/s")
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
