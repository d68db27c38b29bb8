package reentranttest

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/reentrant/reentrant"
)

// levels follows, through hooks, which of a client's holds have not ended.
type levels struct {
	mu      sync.Mutex         // guards the fields below
	byName  map[string][]int64 // the fence of each level
	changed chan struct{}      // closed and replaced at every change
}

func newLevels() *levels {
	return &levels{byName: map[string][]int64{}, changed: make(chan struct{})}
}

func (l *levels) acquired(_ context.Context, e reentrant.AcquireEvent) {
	if e.Err == nil {
		l.update(e.Name, func(fences []int64) []int64 { return append(fences, e.Fence) })
	}
}

func (l *levels) ended(_ context.Context, e reentrant.EndEvent) {
	l.update(e.Name, func(fences []int64) []int64 {
		i := slices.Index(fences, e.Fence)
		return slices.Delete(fences, i, i+1)
	})
}

func (l *levels) update(name string, change func(fences []int64) []int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byName[name] = change(l.byName[name]); len(l.byName[name]) == 0 {
		delete(l.byName, name)
	}
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *levels) fences(name string) []int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.byName[name])
}

// await reports whether the fences of name came to satisfy reached before patience ran out.
func (l *levels) await(name string, reached func(fences []int64) bool) bool {
	for timeout := time.After(patience); ; {
		l.mu.Lock()
		done, changed := reached(l.byName[name]), l.changed
		l.mu.Unlock()
		if done {
			return true
		}
		select {
		case <-changed:
		case <-timeout:
			return false
		}
	}
}
