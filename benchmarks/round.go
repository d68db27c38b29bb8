package main

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

var errNotExclusive = errors.New("mutual exclusion is broken: two callers held one name")

// timing divides one contender's part of a round.
type timing struct{ warmUp, length time.Duration }

var defaultTiming = timing{warmUp: 200 * time.Millisecond, length: 900 * time.Millisecond}

// waitsPerRound is the room set aside for a round's records, 16 MB. If they grew with use, a faster
// contender would have a larger heap, and so fewer garbage collections.
const waitsPerRound = 1 << 20

// A round is one contender running one workload.
type round struct {
	workload
	began    time.Time
	names    []string
	inside   []atomic.Int32 // by name, the callers that believe they hold it
	counter  *counter       // nil unless the workload has a GET and SET
	over     atomic.Bool
	timeouts atomic.Int64
}

// measure runs a workload on new clients of a contender.
func measure(ctx context.Context, c contender, w workload, addrs []string, t timing) (_ sample, err error) {
	clients := make([]client, w.clients)
	for i := range clients {
		if clients[i], err = c.connect(addrs); err != nil {
			return sample{}, err
		}
		defer func() { err = errors.Join(err, clients[i].close()) }()
	}
	waits := make([][]span, w.goroutines)
	for i := range waits {
		waits[i] = make([]span, 0, waitsPerRound/w.goroutines)
	}
	runtime.GC() // the last contender's garbage is not this one's to collect

	names := w.names()
	r := &round{workload: w, began: time.Now(), names: names, inside: make([]atomic.Int32, len(names))}
	if w.getAndSet {
		if r.counter, err = newCounter(ctx, addrs); err != nil {
			return sample{}, err
		}
	}
	crowdCtx, stop := context.WithCancel(context.WithoutCancel(ctx)) // must not end before r.over is set
	crowd, failed := errgroup.WithContext(ctx)
	for i := range waits {
		crowd.Go(func() error { return r.call(crowdCtx, clients[w.clientOf(i)].guard, w.chooser(i), &waits[i]) })
	}
	first := r.readAfter(failed, t.warmUp)
	last := r.readAfter(failed, t.length)
	r.over.Store(true)
	if r.counter != nil {
		err = r.counter.close(ctx) // before stop, which makes rueidislock free a lock that is in use
	}
	stop()
	if err := errors.Join(err, crowd.Wait(), ctx.Err()); err != nil {
		return sample{}, err
	}
	s := summarize(waits, first, last)
	if w.lastAlone {
		small := summarize(waits[len(waits)-1:], first, last)
		s.smallRate, s.smallP99 = small.rate, small.p99
	}
	return s, nil
}

// call is one goroutine's loop. Its last wait may be one that the end of the round cut short.
func (r *round) call(ctx context.Context, guard guard, choose func() int, waits *[]span) error {
	// With a ctx each, the goroutines do not all queue for the mutex of one parent.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var (
		name     int
		wait     span
		overlaps bool
		workErr  error
	)
	section := func() {
		wait.to = r.now()
		if r.contended() {
			overlaps = r.inside[name].Add(1) > 1
			for r.now() < wait.to+r.hold { //nolint:revive // spinning is the work
			}
			if r.counter != nil {
				workErr = r.counter.increment(ctx)
			}
			r.inside[name].Add(-1)
		}
	}
	for {
		name, wait = choose(), span{r.now(), never}
		err := guard(ctx, r.names[name], section)
		for errors.Is(err, errTimedOut) && !r.over.Load() {
			r.timeouts.Add(1)
			err = guard(ctx, r.names[name], section)
		}
		*waits = append(*waits, wait)
		switch {
		case r.over.Load(): // from here on errors are expected, and rueidislock frees a lock when its ctx ends
			return nil
		case overlaps:
			return errNotExclusive
		case err != nil || workErr != nil:
			return errors.Join(err, workErr)
		}
	}
}

func (r *round) now() time.Duration { return time.Since(r.began) }

// readAfter reads the counters after d, or as soon as ctx ends.
func (r *round) readAfter(ctx context.Context, d time.Duration) reading {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return reading{at: r.now(), allocs: memory.Mallocs, bytes: memory.TotalAlloc, timeouts: r.timeouts.Load()}
}
