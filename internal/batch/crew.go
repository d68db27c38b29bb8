// Package batch lets concurrent callers share slow calls without making a lone caller wait.
package batch

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// A Crew counts work in progress, so that its owner can wait for it to end.
type Crew struct {
	stopping [16]chan struct{} // several, because every select on a channel takes its lock
	stopped  atomic.Bool
	working  atomic.Int64
	awaited  atomic.Bool // Wait has been called; until then Leave needs no mutex

	mu   sync.Mutex    // guards idle
	idle chan struct{} // closed when working reaches 0; nil if nobody waits for that
}

// NewCrew returns a Crew with no work.
func NewCrew() *Crew {
	c := &Crew{}
	for i := range c.stopping {
		c.stopping[i] = make(chan struct{})
	}
	return c
}

// Enter counts one piece of work until Leave. Unlike sync.WaitGroup.Add, it may be called at any
// time, during Wait too.
func (c *Crew) Enter() { c.working.Add(1) }

// Leave ends the work that Enter began.
func (c *Crew) Leave() {
	if c.working.Add(-1) > 0 || !c.awaited.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle != nil {
		close(c.idle)
		c.idle = nil
	}
}

// Go runs f on a goroutine that the crew counts.
func (c *Crew) Go(f func()) {
	c.Enter()
	go func() {
		defer c.Leave()
		f()
	}()
}

// Stop tells idle workers to end. Lanes still serve what is added to them afterwards.
func (c *Crew) Stop() {
	if c.stopped.CompareAndSwap(false, true) {
		for _, stopping := range c.stopping {
			close(stopping)
		}
	}
}

// Stopping returns a channel that Stop closes.
func (c *Crew) Stopping() <-chan struct{} {
	return c.stopping[rand.N(len(c.stopping))] //nolint:gosec // not a secret
}

// Stopped reports whether Stop has been called.
func (c *Crew) Stopped() bool { return c.stopped.Load() }

// Wait returns once no work is left, or after limit.
func (c *Crew) Wait(limit time.Duration) {
	c.awaited.Store(true)
	c.mu.Lock()
	if c.working.Load() == 0 {
		c.mu.Unlock()
		return
	}
	if c.idle == nil {
		c.idle = make(chan struct{})
	}
	idle := c.idle
	c.mu.Unlock()

	select {
	case <-idle:
	case <-time.After(limit):
	}
}
