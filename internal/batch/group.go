// Package batch lets concurrent callers share slow calls without making a lone caller wait.
package batch

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// A Group counts work in progress, so that its owner can wait for it to end.
type Group struct {
	stopping [16]chan struct{} // several, because every select on a channel takes its lock
	stopped  atomic.Bool
	working  atomic.Int64
	awaited  atomic.Bool // Wait has been called; until then Leave needs no mutex

	mu   sync.Mutex    // guards idle
	idle chan struct{} // closed when working reaches 0; nil if nobody waits for that
}

// NewGroup returns a Group with no work.
func NewGroup() *Group {
	g := &Group{}
	for i := range g.stopping {
		g.stopping[i] = make(chan struct{})
	}
	return g
}

// Enter counts one piece of work until Leave. Unlike sync.WaitGroup.Add, it may be called at any
// time, during Wait too.
func (g *Group) Enter() { g.working.Add(1) }

// Leave ends the work that Enter began.
func (g *Group) Leave() {
	if g.working.Add(-1) > 0 || !g.awaited.Load() {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.idle != nil {
		close(g.idle)
		g.idle = nil
	}
}

// Go runs f on a goroutine that the group counts.
func (g *Group) Go(f func()) {
	g.Enter()
	go func() {
		defer g.Leave()
		f()
	}()
}

// Stop tells idle workers to end. Batchers still serve what is added to them afterwards.
func (g *Group) Stop() {
	if g.stopped.CompareAndSwap(false, true) {
		for _, stopping := range g.stopping {
			close(stopping)
		}
	}
}

// Stopping returns a channel that Stop closes.
func (g *Group) Stopping() <-chan struct{} {
	return g.stopping[rand.N(len(g.stopping))] //nolint:gosec // not a secret
}

// Stopped reports whether Stop has been called.
func (g *Group) Stopped() bool { return g.stopped.Load() }

// Wait returns once no work is left, or after limit.
func (g *Group) Wait(limit time.Duration) {
	g.awaited.Store(true)
	g.mu.Lock()
	if g.working.Load() == 0 {
		g.mu.Unlock()
		return
	}
	if g.idle == nil {
		g.idle = make(chan struct{})
	}
	idle := g.idle
	g.mu.Unlock()

	select {
	case <-idle:
	case <-time.After(limit):
	}
}
