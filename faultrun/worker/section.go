//go:build linux

package worker

import (
	"context"
	"errors"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/faultrun/history"
)

const lookInterval = 10 * time.Millisecond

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
	if outcome == history.Released && errors.Is(err, reentrant.ErrLost) {
		outcome = history.Lost
	}
	s.report(func(a *history.Attempt) {
		if a.Outcome = outcome; err != nil {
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
func (s *section) stay(done <-chan struct{}) {
	for s.look() {
		select {
		case <-done:
			return
		case <-time.After(lookInterval):
		}
	}
}

func (s *section) report(change func(*history.Attempt)) {
	for i := range s.attempts {
		change(&s.attempts[i])
		must(s.reports.Encode(&s.attempts[i]))
	}
}
