//go:build linux

package worker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/faultrun/history"
)

// DefaultLease is the library's.
const DefaultLease = 15 * time.Second

const (
	refusalPause = 2 * time.Millisecond
	maxDepth     = 4
	crowdSize    = 12
	crowdLease   = time.Second
)

// A Job is a way to use locks.
type Job uint8

// The jobs.
const (
	Mix    Job = iota // every mode and way in, with short leases
	Keep              // hold one name for good, with the default lease
	Relay             // wait for one name and pass it on, with the default lease
	Crowd             // many goroutines ask for one name at once, all on the same terms
	Tangle            // take the second of two names under the first
)

type lane struct {
	*worker
	index  int
	random *rand.Rand
}

// run starts calls until working ends. That cancels none of them: every waiter must be served.
func (l lane) run(working context.Context, config Lane) {
	for working.Err() == nil {
		var outcome history.Outcome
		switch name := config.Names[0]; config.Job {
		case Mix:
			outcome = l.mix(config.Names)
			l.throttle.pause(working, l.Pause)
		case Keep:
			outcome = l.holdPlainly(name, func(s *section) { s.stay(working.Done(), witnessInterval) })
		case Relay:
			outcome = l.holdPlainly(name, func(*section) { time.Sleep(witnessInterval) })
		case Crowd:
			outcome = l.crowd(pick(l.random, config.Names...))
			l.throttle.pause(working, l.Pause*crowdSize/2) // so that a crowd is not most of the load
		case Tangle:
			outcome = l.tangle(working, name, config.Names[1])
		}
		if outcome == history.Refused {
			time.Sleep(refusalPause)
		}
	}
}

func (l lane) newSection(limit int, lease time.Duration, names ...string) *section {
	s := &section{worker: l.worker}
	for _, name := range names {
		s.attempts = append(s.attempts, history.Attempt{
			Seat: history.Seat{Worker: l.Worker, Lane: l.index, Name: name},
			ID:   history.ID(l.lastID.Add(1)), Limit: limit, Lease: lease,
		})
	}
	return s
}

func (l lane) holdPlainly(name string, work func(*section)) history.Outcome {
	return l.newSection(history.Exclusive, DefaultLease, name).run(context.Background(), l.viaDo(name), work)
}

// Owner is the owner of an ordered hold.
func Owner(id history.ID) reentrant.Owner { return reentrant.Owner(fmt.Sprint("order ", id)) }

func (l lane) holdAsOrdered(order Order, release <-chan struct{}) {
	s := l.newSection(history.Exclusive, order.Lease, order.Name)
	s.attempts[0].ID = order.ID
	ctx := reentrant.WithOwner(context.Background(), Owner(order.ID))
	s.run(ctx, l.viaDo(order.Name, reentrant.Lease(order.Lease)), func(s *section) {
		l.counters.increment(order.Name, s.attempts[0].Fence, func() { s.stay(release, lookInterval) })
	})
}

// mix makes one outermost call of a random kind.
func (l lane) mix(names []string) history.Outcome {
	limit := pick(l.random, history.Exclusive, history.Exclusive, history.Exclusive, history.Shared, history.Shared, 2, 2, 3)
	lease := pick(l.random, 500*time.Millisecond, time.Second)
	options := append(modeOptions(limit), reentrant.Lease(lease))
	patience := l.patience()

	order := l.random.Perm(len(names))
	name := names[order[0]]
	taken, enter := []string{name}, l.viaDo(name, options...)
	switch l.random.IntN(10) {
	case 0:
		taken = append(taken, names[order[1]])
		enter = func(ctx context.Context, fn func(context.Context) error) error {
			return l.locks.DoAll(ctx, taken, fn, options...)
		}
	case 1:
		enter = viaLock(l.locks.TryLock, name, options)
	case 2:
		enter = l.viaDo(name, append(options, reentrant.MaxWait(patience))...)
	case 3:
		enter = cancelledAfter(patience, enter)
	case 4, 5:
		enter = viaLock(l.locks.Lock, name, options)
	}
	return l.newSection(limit, lease, taken...).run(context.Background(), enter, l.work)
}

// crowd makes the calls that a client may serve in turn without Redis: exclusive, with generated
// owners and one lease. Some give up, which must cost the others nothing.
func (l lane) crowd(name string) history.Outcome {
	var members sync.WaitGroup
	outcomes, options := make([]history.Outcome, crowdSize), []reentrant.LockOption{reentrant.Lease(crowdLease)}
	for i := range outcomes {
		member, enter := l.fork(), l.viaDo(name, options...)
		switch l.random.IntN(6) {
		case 0:
			enter = cancelledAfter(l.patience(), enter)
		case 1, 2:
			enter = viaLock(l.locks.Lock, name, options)
		}
		members.Go(func() {
			outcomes[i] = member.newSection(history.Exclusive, crowdLease, name).run(context.Background(), enter, member.work)
		})
	}
	members.Wait()
	return outcomes[0]
}

// fork returns the lane for another goroutine.
func (l lane) fork() lane {
	l.random = rand.New(rand.NewPCG(l.random.Uint64(), 0)) //nolint:gosec // must follow the seed
	return l
}

// patience returns how long a caller that may give up waits.
func (l lane) patience() time.Duration {
	return time.Duration(l.random.IntN(20_000)) * time.Microsecond
}

// work does something random under a hold.
func (l lane) work(s *section) {
	a := s.attempts[l.random.IntN(len(s.attempts))]
	switch roll := l.random.IntN(10_000); {
	case roll < 2: // long enough to be renewed
		s.stayFor(context.Background(), a.Lease/2)
	case roll < 2000 && a.Count < maxDepth:
		l.reenter(s.ctx, a)
	case roll < 2500 && a.Parent == 0:
		var workers sync.WaitGroup
		for range 3 {
			forked := l.fork()
			workers.Go(func() { forked.reenter(s.ctx, a) })
		}
		workers.Wait()
	case roll < 2800 && (a.Parent == 0 || a.Lane == history.Callee) && a.Count < maxDepth && len(l.Peers) > 0:
		l.callOut(s, a)
	case roll < 3300 && a.Parent == 0 && a.Limit == history.Exclusive:
		l.downgrade(s, a)
	case roll < 6500 && a.Limit == history.Exclusive && a.Lane != history.Callee: // callees share a fence
		l.counters.increment(a.Name, a.Fence, func() {})
	case roll >= 9000:
		time.Sleep(time.Millisecond)
	}
}

// downgrade stays on for a moment as a reader, so that others can join.
func (l lane) downgrade(s *section, a history.Attempt) {
	h, live := l.locks.Held(s.ctx, a.Name)
	if !live {
		return
	}
	s.report(func(other *history.Attempt) {
		if other.ID == a.ID {
			other.Downgraded = history.Now()
		}
	})
	if err := h.Downgrade(); errors.Is(err, reentrant.ErrInvalid) {
		must(err) // the hold has one level, so no fault explains that
	}
	time.Sleep(5 * time.Millisecond)
	if a.Limit = history.Shared; l.random.IntN(4) == 0 {
		l.reenter(s.ctx, a)
	}
}

func (l lane) reenter(ctx context.Context, parent history.Attempt) {
	s := l.newSection(parent.Limit, parent.Lease, parent.Name)
	s.attempts[0].Parent = parent.ID
	s.run(ctx, l.viaDo(parent.Name, modeOptions(parent.Limit)...), l.work)
}

func modeOptions(limit int) []reentrant.LockOption {
	switch limit {
	case history.Exclusive:
		return nil
	case history.Shared:
		return []reentrant.LockOption{reentrant.Shared()}
	}
	return []reentrant.LockOption{reentrant.Limit(limit)}
}

func (l lane) viaDo(name string, options ...reentrant.LockOption) entrance {
	return func(ctx context.Context, fn func(context.Context) error) error {
		return l.locks.Do(ctx, name, fn, options...)
	}
}

type lockFunc func(context.Context, string, ...reentrant.LockOption) (context.Context, *reentrant.Hold, error)

func viaLock(lock lockFunc, name string, options []reentrant.LockOption) entrance {
	return func(ctx context.Context, fn func(context.Context) error) error {
		lockCtx, h, err := lock(ctx, name, options...)
		if err != nil {
			return err
		}
		must(fn(lockCtx))
		return h.Unlock()
	}
}

// cancelledAfter cancels a call that is still waiting after d.
func cancelledAfter(d time.Duration, enter entrance) entrance {
	return func(ctx context.Context, fn func(context.Context) error) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		timer := time.AfterFunc(d, cancel)
		defer timer.Stop()
		return enter(ctx, func(ctx context.Context) error {
			timer.Stop()
			return fn(ctx)
		})
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
