package reentrant_test

import (
	"context"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// It is not parallel, because it counts the whole process's heap and goroutines.
func TestAMillionNamesLeaveNothing(t *testing.T) {
	names := int64(1_000_000)
	if testing.Short() {
		names /= 10
	}
	r := heavyRig(t)
	c := r.client()
	ctx, cancel := context.WithCancel(t.Context()) // a parent that must not collect children
	defer cancel()
	var next atomic.Int64
	churn := func(until int64) {
		var workers errgroup.Group
		for i := range 256 {
			ctx := ctx
			if i%2 == 0 {
				ctx = reentrant.WithOwner(ctx, "request")
			}
			workers.Go(func() (err error) {
				for n := next.Add(1); n <= until && err == nil; n = next.Add(1) {
					err = c.Do(ctx, strconv.FormatInt(n, 10), nothing)
				}
				return err
			})
		}
		r.ok(workers.Wait())
	}

	goroutines := runtime.NumGoroutine()
	churn(10_000) // opens the connections, whose buffers stay
	heap := liveHeap()
	churn(names)
	redistest.Eventually(r, "the goroutines have ended", func() bool { return runtime.NumGoroutine() <= goroutines })
	// Under -race, sync.Pool drops a quarter of the calls, and each lives until its timer of 4 s has fired.
	redistest.Eventually(r, "the heap is within 2 MiB of what it was", func() bool { return liveHeap()-heap <= 2<<20 })
	equal(r, "keys", r.lockKeys(), 0)
}
