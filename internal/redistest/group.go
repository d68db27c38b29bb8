package redistest

import "sync"

// A Group is a sync.WaitGroup with the method Go, which that has only from Go 1.25.
type Group struct{ sync.WaitGroup }

// Go runs f on a goroutine that Wait waits for.
func (g *Group) Go(f func()) {
	g.Add(1)
	go func() {
		defer g.Done()
		f()
	}()
}
