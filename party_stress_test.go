package reentrant_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/redistest"
)

var partySeed = flag.Uint64("party.seed", 1, "the seed of TestPartiesUnderStress")

func TestAHundredThousandWaitersAreServed(t *testing.T) {
	waiters := 100_000
	if testing.Short() {
		waiters /= 50
	}
	r := heavyRig(t)
	var waiting atomic.Int64
	c := r.client(reentrant.WithHooks(reentrant.Hooks{Waiting: func(context.Context, reentrant.WaitEvent) { waiting.Add(1) }}))
	_, blocker := r.lock(r.ctx, r.client(), "a")
	var last int64 // the lock guards it
	workers, ctx := errgroup.WithContext(r.ctx)
	for range waiters {
		workers.Go(func() error {
			return c.Do(ctx, "a", func(ctx context.Context) error {
				fence, err := c.Fence(ctx, "a")
				if err == nil && fence <= last {
					return fmt.Errorf("fence %d came after %d", fence, last)
				}
				last = fence
				return err
			})
		})
	}
	redistest.Eventually(r, "all wait, or one has failed", func() bool { return waiting.Load() == int64(waiters) || ctx.Err() != nil })
	r.ok(blocker.Unlock())
	r.ok(workers.Wait())
	r.leavesNothing(c)
}

// A partyStress is crowds from several clients on one name.
type partyStress struct {
	*rig
	clients [3]atomic.Pointer[reentrant.Client]
	proxies [3]*faultproxy.Proxy
	faulty  atomic.Bool // faults have begun, so any call may fail

	mu       sync.Mutex // guards the fields below
	holder   context.Context
	fence    int64
	sections int
	passed   int // sections whose fence was the next after the one before
}

// TestPartiesUnderStress has callers do all that they can, while faults come one at a time.
func TestPartiesUnderStress(t *testing.T) {
	s := &partyStress{rig: heavyRig(t, "maxmemory 100mb", "maxmemory-policy volatile-lru")}
	for i := range s.clients {
		s.connect(i)
	}
	ctx, stop := context.WithCancel(s.ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	for i := range uint64(24) {
		workers.Go(func() {
			for random := rand.New(rand.NewPCG(*partySeed, i)); ctx.Err() == nil; { //nolint:gosec // it must repeat
				s.call(ctx, s.clients[i%3].Load(), random)
			}
		})
	}

	s.awaitSections(500)
	s.faulty.Store(true)
	random := rand.New(rand.NewPCG(*partySeed, 100)) //nolint:gosec // as above
	faults := []func(client int){
		func(i int) { s.proxies[i].KillConnections() },
		func(i int) { s.proxies[i].LoseReply("acquire") },
		func(i int) { s.proxies[i].LoseReply("release") },
		func(i int) { s.proxies[i].LoseReply("\nname\r") },
		func(i int) { s.ok(s.clients[i].Load().ForceUnlock(s.ctx, "a")) },
		func(int) { s.ok(s.rdb.Del(s.ctx, "lock:a").Err()) }, // an eviction
		func(i int) { s.ok(s.connect(i).Close()) },
	}
	faults = append(slices.Repeat(faults, 2), func(int) { s.ok(s.server.Restart()) })
	for _, fault := range random.Perm(len(faults)) {
		faults[fault](random.IntN(len(s.clients)))
		s.awaitSections(100)
	}

	stop()
	workers.Wait()
	for i := range s.clients {
		s.leavesNothing(s.clients[i].Load())
	}
	equal(s.rig, "the lock was passed on within a process", s.passed > s.sections/10, true)
}

// connect gives workers a new client, and returns the one that they had.
func (s *partyStress) connect(i int) *reentrant.Client {
	s.proxies[i] = faultproxy.Start(s.T, s.addr)
	return s.clients[i].Swap(clientOn(s.T, redistest.Client(s.T, s.proxies[i].Addr), reentrant.WithLease(2*shortLease)))
}

func (s *partyStress) awaitSections(n int) {
	s.Helper()
	count := func() int {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.sections
	}
	goal := count() + n
	redistest.Eventually(s, "callers are served", func() bool { return count() >= goal })
}

var errStressPanic = errors.New("a section panics")

func (s *partyStress) call(ctx context.Context, c *reentrant.Client, random *rand.Rand) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var opts []reentrant.LockOption
	switch patience := time.Duration(random.IntN(5000)) * time.Microsecond; random.IntN(10) {
	case 0:
		defer time.AfterFunc(patience, cancel).Stop()
	case 1:
		opts = append(opts, reentrant.MaxWait(patience))
	}
	defer func() {
		if p := recover(); p != nil && p != any(errStressPanic) {
			panic(p)
		}
	}()
	err := c.Do(ctx, "a", func(ctx context.Context) error { return s.section(ctx, c, random) }, opts...)
	gaveUp := ctx.Err() != nil && errors.Is(err, context.Canceled) || opts != nil && errors.Is(err, reentrant.ErrBusy)
	if err != nil && !gaveUp && !s.faulty.Load() {
		s.Errorf("with no fault: %v", err)
	}
}

func (s *partyStress) section(ctx context.Context, c *reentrant.Client, random *rand.Rand) error {
	h, ok := c.Held(ctx, "a")
	if !ok {
		return reentrant.ErrLost
	}
	s.enter(h.Context(), h.Fence())
	switch random.IntN(24) {
	case 0, 1:
		return c.Do(ctx, "a", nothing)
	case 2:
		return try(reentrant.WithOwner(reentrant.Detach(ctx), h.Owner()), s.clients[random.IntN(len(s.clients))].Load(), "a")
	case 3:
		state, err := c.Inspect(ctx, "a")
		if err == nil && state.Fence != h.Fence() {
			return fmt.Errorf("the holder has fence %d, and Redis %d", h.Fence(), state.Fence)
		}
		return err
	case 4:
		panic(errStressPanic)
	case 5:
		time.Sleep(time.Duration(random.IntN(15)) * time.Millisecond) // around the time that naming a holder takes
	}
	return nil
}

// enter requires that the holder before has heard of its end, and had a lower fence.
func (s *partyStress) enter(holder context.Context, fence int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	overlaps := s.holder != nil && s.holder.Err() == nil
	if holder.Err() != nil {
		return
	}
	if overlaps || fence <= s.fence {
		s.Errorf("fence %d came after %d; both hold: %t", fence, s.fence, overlaps)
	}
	if s.sections++; fence == s.fence+1 {
		s.passed++
	}
	s.holder, s.fence = holder, fence
}
