package batch

import (
	"context"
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
	Weigh   func(T) int        // nil weighs every item as 1
	Handle  func(*Worker, []T) // may reorder the slice, but must not keep it

	mu       sync.Mutex // guards the fields below
	queue    []T
	head     int // queue[:head] has been taken
	running  int // workers, idle ones too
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
	case l.summoned || l.head == len(l.queue):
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

func (l *Lane[T]) work() {
	w := newWorker(l.replaceWorker)
	defer w.cancel()
	var items []T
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
		if !l.rest(w) {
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
	l.head = end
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
func (l *Lane[T]) rest(w *Worker) bool {
	l.mu.Lock()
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

func (l *Lane[T]) replaceWorker() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running--
	l.summonLocked()
}

// A Worker is the goroutine that handles a batch.
type Worker struct {
	ctx        context.Context
	cancel     context.CancelFunc
	wake       chan struct{}
	idleTimer  *time.Timer
	stallTimer *time.Timer
	onStall    chan func()
	writtenOff chan struct{}
	replaced   bool
}

func newWorker(replace func()) *Worker {
	w := &Worker{
		wake:       make(chan struct{}, 1),
		idleTimer:  time.NewTimer(linger),
		onStall:    make(chan func(), 1),
		writtenOff: make(chan struct{}),
	}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.stallTimer = time.AfterFunc(time.Hour, func() {
		(<-w.onStall)()
		w.cancel()
		replace()
		close(w.writtenOff)
	})
	w.stallTimer.Stop()
	return w
}

// Block runs a call that may ignore its ctx, and reports whether it returned within limit. If it
// does not, stalled runs on another goroutine and the lane goes on with another worker; Block still
// returns only after both call and stalled have. A handler must not call it again after that.
func (w *Worker) Block(limit time.Duration, call func(context.Context), stalled func()) bool {
	w.onStall <- stalled
	w.stallTimer.Reset(limit)
	call(w.ctx)
	if w.stallTimer.Stop() {
		<-w.onStall
		return true
	}
	<-w.writtenOff
	w.replaced = true
	return false
}
