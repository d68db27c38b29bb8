package batch

import (
	"runtime"
	"sync"
	"time"
)

// linger is how long a worker waits for more before it ends. A new goroutine has to grow its stack
// again, which a caller in a loop would pay for on every call.
const linger = 100 * time.Millisecond

// A Lane hands items to a bounded number of workers. An item goes out at once if a worker is free;
// items that arrive while all are busy go out together. An idle Lane has no goroutine.
//
// Set the exported fields before the first Add.
type Lane[T any] struct {
	Crew    *Crew
	Workers int                // the most batches in progress at once
	Size    int                // the most weight in a batch; a heavier item goes alone
	Crowd   int                // with more items than this in progress, small batches wait to grow; 0 for never
	Weigh   func(T) int        // nil weighs every item as 1
	Handle  func(*Worker, []T) // may reorder the slice, but must not keep it

	mu       sync.Mutex // guards the fields below
	queue    []T
	head     int // queue[:head] has been taken
	running  int // workers, idle ones too
	handling int // items that workers have
	idle     []*Worker
	summoned bool // a worker is on its way to the queue
}

// Add queues items in order. It never blocks.
func (l *Lane[T]) Add(items ...T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, items...)
	l.summonLocked()
}

func (l *Lane[T]) summonLocked() {
	switch {
	case l.summoned || l.head == len(l.queue) || l.holdBackLocked():
	case len(l.idle) > 0:
		l.summoned = true
		w := l.idle[len(l.idle)-1]
		l.idle = l.idle[:len(l.idle)-1]
		w.wake <- struct{}{}
	case l.running < l.Workers:
		l.summoned = true
		l.running++
		l.Crew.Go(l.work)
	}
}

// holdBackLocked keeps a heavily loaded lane from spending a whole call on a few stragglers. They go
// when more have come, or when a batch ends.
func (l *Lane[T]) holdBackLocked() bool {
	return l.Crowd > 0 && len(l.queue)-l.head < min(l.handling-l.Crowd, l.Crowd)
}

func (l *Lane[T]) work() {
	var items []T
	w := newWorker(func() { l.replaceWorker(len(items)) })
	defer w.cancel()
	for crowded := false; ; {
		if crowded {
			// Callers that the last batch woke are about to add more: let them run first.
			runtime.Gosched()
		}
		items, crowded = l.take(items[:0])
		if len(items) > 0 {
			l.Handle(w, items)
			crowded = crowded || len(items) > 1
			if w.replaced {
				return
			}
			clear(items)
		}
		if !l.rest(w, len(items)) {
			return
		}
	}
}

// take moves a batch from the queue to items, and reports whether other workers are busy.
func (l *Lane[T]) take(items []T) (_ []T, crowded bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	end := l.head
	for weight := 0; end < len(l.queue); end++ {
		if l.Weigh == nil {
			weight++
		} else {
			weight += l.Weigh(l.queue[end])
		}
		if weight > l.Size && end > l.head {
			break
		}
	}
	items = append(items, l.queue[l.head:end]...)
	l.head, l.handling = end, l.handling+len(items)
	if l.head >= len(l.queue)-l.head {
		left := copy(l.queue, l.queue[l.head:])
		clear(l.queue[left:])
		l.queue, l.head = l.queue[:left], 0
	}
	l.summoned = false
	l.summonLocked()
	return items, l.running-len(l.idle) > 1
}

// rest blocks until there is work for w, and returns false if w should end instead.
func (l *Lane[T]) rest(w *Worker, handled int) bool {
	l.mu.Lock()
	l.handling -= handled
	l.idle = append(l.idle, w)
	l.summonLocked()
	l.mu.Unlock()

	w.idleTimer.Reset(linger)
	select {
	case <-w.wake:
		return true
	case <-w.idleTimer.C:
	case <-l.Crew.Stopping():
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for i, idle := range l.idle {
		if idle == w {
			l.idle = append(l.idle[:i], l.idle[i+1:]...)
			if l.running--; l.running == 0 {
				l.queue, l.head = nil, 0 // give back what a burst allocated
			}
			return false
		}
	}
	<-w.wake // summoned just now
	return true
}

func (l *Lane[T]) replaceWorker(writtenOff int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handling -= writtenOff
	l.running--
	l.summonLocked()
}
