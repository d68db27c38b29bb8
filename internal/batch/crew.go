// Package batch lets concurrent callers share slow calls without making a lone caller wait.
package batch

import (
	"sync"
	"time"
)

// A Crew counts background work, so that its owner can wait for it to end.
type Crew struct {
	stopping chan struct{}

	mu      sync.Mutex // guards the fields below
	working int
	stopped bool
	idle    chan struct{} // closed when working reaches 0; nil if nobody waits for that
}

// NewCrew returns a Crew with no work.
func NewCrew() *Crew { return &Crew{stopping: make(chan struct{})} }

// Enter counts one piece of work until Leave. Unlike sync.WaitGroup.Add, it may be called at any
// time, during Wait too.
func (c *Crew) Enter() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.working++
}

// Leave ends the work that Enter began.
func (c *Crew) Leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.working--; c.working == 0 && c.idle != nil {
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
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.stopped {
		c.stopped = true
		close(c.stopping)
	}
}

// Stopping returns a channel that Stop closes.
func (c *Crew) Stopping() <-chan struct{} { return c.stopping }

// Stopped reports whether Stop has been called.
func (c *Crew) Stopped() bool {
	select {
	case <-c.stopping:
		return true
	default:
		return false
	}
}

// Wait returns once no work is left, or after limit.
func (c *Crew) Wait(limit time.Duration) {
	c.mu.Lock()
	if c.working == 0 {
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
