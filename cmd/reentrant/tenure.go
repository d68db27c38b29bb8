package main

import (
	"context"
	"time"

	"github.com/reentrant/reentrant"
)

const (
	// killRoom is how long Redis keeps the lock after a job's grace, so that SIGKILL can take effect.
	killRoom = time.Second

	// longestLook bounds how long a job's start waits to hear what is left of the lease.
	longestLook = time.Second
)

// A tenure is the time for which a job may run. Redis keeps the lock for grace and killRoom after it.
type tenure struct {
	ctx     context.Context // ends with the tenure
	grace   time.Duration
	renewed <-chan struct{}

	// end asks Redis how long the tenure lasts without another renewal. It is the zero time if Redis
	// does not say.
	end func() time.Time
}

func (s *server) tenureOf(name string, hold *reentrant.Hold, grace time.Duration) tenure {
	ctx := hold.Context()
	return tenure{ctx: ctx, grace: grace, renewed: s.renewed, end: func() time.Time {
		ctx, cancel := context.WithTimeout(ctx, longestLook)
		defer cancel()
		asked := time.Now() // the TTL counts from some later moment
		state, _ := s.locks.Inspect(ctx, name)
		for _, h := range state.Holders {
			if h.Owner == hold.Owner() && h.Fence == hold.Fence() {
				drift := h.TTL / 100 // the server's clock may run faster
				return asked.Add(h.TTL - drift - killRoom - grace)
			}
		}
		return time.Time{}
	}}
}

func announceRenewals(renewed chan<- struct{}) reentrant.Hooks {
	return reentrant.Hooks{Renewed: func(e reentrant.RenewEvent) {
		if e.Err != nil {
			return
		}
		select {
		case renewed <- struct{}{}:
		default:
		}
	}}
}
