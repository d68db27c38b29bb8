package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// Each op is one round on three primaries. Use -benchtime 5x for the median of five.
func BenchmarkCluster(b *testing.B) {
	addrs := redistest.Addrs(redistest.StartCluster(b, false).Servers)
	check(b, awaitFirstGrants(b.Context(), redistest.Closing(b, newGoRedis(addrs))))
	for _, c := range (plan{contenders: standardContenders}).entrants(distinctNames) {
		b.Run(c.name, func(b *testing.B) {
			e := entry{contender: c}
			for b.Loop() {
				s, err := measure(b.Context(), c, distinctNames, addrs, defaultTiming)
				check(b, err)
				e.samples = append(e.samples, s)
			}
			b.ReportMetric(0, "ns/op") // a round's length is fixed
			b.ReportMetric(e.median(rate), "locks/s")
			b.ReportMetric(e.median(p99), "p99-ms")
			b.ReportMetric(e.median(allocs), "allocs/lock")
		})
	}
}

// Each op takes and releases 100 free names both ways, at 1 ms round trip. The target is a speedup of 10.
func BenchmarkDoAllAgainstLocksInARow(b *testing.B) {
	requireRelay(b)
	ctx := b.Context()
	r, err := oneMillisecond.open(ctx, redistest.Start(b).Addr)
	check(b, err)
	b.Cleanup(r.close)
	check(b, awaitFirstGrants(ctx, redistest.Client(b, r.addr)))
	locks, err := reentrant.New(redistest.Client(b, r.addr))
	check(b, err)
	redistest.Closing(b, locks)
	names := workload{goroutines: 100}.names()

	var together, inARow []float64
	for b.Loop() {
		began := time.Now()
		check(b, locks.DoAll(ctx, names, func(context.Context) error { return nil }))
		between := time.Now()
		check(b, lockInARow(ctx, locks, names))
		together, inARow = append(together, inMillis(between.Sub(began))), append(inARow, inMillis(time.Since(between)))
	}
	b.ReportMetric(0, "ns/op") // it would be the sum of both ways
	b.ReportMetric(median(together), "DoAll-ms")
	b.ReportMetric(median(inARow), "Locks-ms")
	b.ReportMetric(median(inARow)/median(together), "speedup")
}

func lockInARow(ctx context.Context, locks *reentrant.Client, names []string) error {
	if len(names) == 0 {
		return nil
	}
	_, hold, err := locks.Lock(ctx, names[0])
	if err != nil {
		return err
	}
	return errors.Join(lockInARow(ctx, locks, names[1:]), hold.Unlock())
}
