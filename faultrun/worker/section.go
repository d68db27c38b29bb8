//go:build linux

package worker

import (
	"context"
	"errors"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/faultrun/history"
)

const (
	lookInterval = 10 * time.Millisecond
	// witnessInterval is longer, or the witness would be most of an idle run's load.
	witnessInterval = 50 * time.Millisecond
)

// An entrance runs fn under a lock, by one of the API's ways in.
type entrance func(ctx context.Context, fn func(context.Context) error) error

// A section is one call that locks, with an attempt for each of its names.
type section struct {
	*worker
	attempts []history.Attempt
	ctx      context.Context // the holder's
}

// run makes the call and reports all that becomes of it. work runs if the holder's ctx begins live.
func (s *section) run(ctx context.Context, enter entrance, work func(*section)) history.Outcome {
	asked, outcome := history.Now(), history.Refused
	for i := range s.attempts {
		s.attempts[i].Asked = asked
	}
	err := enter(ctx, func(ctx context.Context) error {
		s.ctx, outcome = ctx, history.Released
		if s.readHolds() && s.look() {
			work(s)
			s.look()
		}
		return nil
	})
	ended, lost := history.Now(), errors.Is(err, reentrant.ErrLost)
	switch {
	case outcome == history.Released && lost:
		outcome = history.Lost
	case errors.Is(err, reentrant.ErrDeadlock):
		outcome = history.Deadlocked
	case lost:
		outcome = history.Stale
	}
	s.throttle.spend(2 * len(s.attempts))
	s.report(func(a *history.Attempt) {
		if a.Outcome, a.Ended = outcome, ended; err != nil {
			a.Err = err.Error()
		}
	})
	return outcome
}

func (s *section) readHolds() bool {
	for i, a := range s.attempts {
		h, live := s.locks.Held(s.ctx, a.Name)
		if !live {
			return false
		}
		s.attempts[i].Fence, s.attempts[i].Count = h.Fence(), h.Count()
	}
	return true
}

// look reports whether the holder's ctx is live, and if so records that.
func (s *section) look() bool {
	now := history.Now()
	if s.ctx.Err() != nil {
		return false
	}
	s.report(func(a *history.Attempt) {
		if a.LastLive = now; a.Granted == 0 {
			a.Granted = now
		}
	})
	return true
}

// stay keeps looking until done is closed or the ctx ends.
func (s *section) stay(done <-chan struct{}, interval time.Duration) {
	for s.look() {
		select {
		case <-done:
			return
		case <-time.After(interval):
		}
	}
}

// stayFor is stay for d, unless ctx ends first.
func (s *section) stayFor(ctx context.Context, d time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	s.stay(ctx.Done(), lookInterval)
}

func (s *section) report(change func(*history.Attempt)) {
	for i := range s.attempts {
		change(&s.attempts[i])
		must(s.reports.Encode(&s.attempts[i]))
	}
}
