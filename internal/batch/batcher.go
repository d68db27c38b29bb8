package batch

import (
	"runtime"
	"sync"
	"time"
)

// linger is how long a worker waits for more before it ends. A new goroutine has to grow its stack
// again, which a caller in a loop would pay for on every call.
const linger = 100 * time.Millisecond

// A Batcher hands items to a bounded number of workers. An item goes out at once if a worker is free;
// items that arrive while all are busy go out together. An idle Batcher has no goroutine.
//
// Set the exported fields before the first Add.
type Batcher[T any] struct {
	Group   *Group
	Workers int                // the most batches in progress at once
	Size    int                // the most weight in a batch; a heavier item goes alone
	Busy    int                // with more items than this in progress, small batches wait to grow; 0 for never
	Weigh   func(T) int        // nil weighs every item as 1
	Handle  func(*Worker, []T) // may reorder the slice, but must not keep it

	mu       sync.Mutex // guards the fields below
	queue    []T
	head     int // queue[:head] has been taken
	running  int // workers, idle ones too
	handling int // items that workers have
	idle     []*Worker
	waking   bool // a worker is on its way to the queue
}

// Add queues items in order. It never blocks.
func (b *Batcher[T]) Add(items ...T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queue = append(b.queue, items...)
	b.wakeWorkerLocked()
}

func (b *Batcher[T]) wakeWorkerLocked() {
	switch {
	case b.waking || b.head == len(b.queue) || b.holdBackLocked():
	case len(b.idle) > 0:
		b.waking = true
		w := b.idle[len(b.idle)-1]
		b.idle = b.idle[:len(b.idle)-1]
		w.wake <- struct{}{}
	case b.running < b.Workers:
		b.waking = true
		b.running++
		b.Group.Go(b.work)
	}
}

// holdBackLocked keeps a heavily loaded batcher from spending a whole call on a few items. They go
// when more have come, or when a batch ends.
func (b *Batcher[T]) holdBackLocked() bool {
	return b.Busy > 0 && len(b.queue)-b.head < min(b.handling-b.Busy, b.Busy)
}

func (b *Batcher[T]) work() {
	var items []T
	w := newWorker(func() { b.replaceWorker(len(items)) })
	defer w.cancel()
	for othersBusy := false; ; {
		if othersBusy {
			// Callers that the last batch woke are about to add more: let them run first.
			runtime.Gosched()
		}
		items, othersBusy = b.take(items[:0])
		if len(items) > 0 {
			b.Handle(w, items)
			othersBusy = othersBusy || len(items) > 1
			if w.replaced {
				return
			}
			clear(items)
		}
		if !b.awaitWork(w, len(items)) {
			return
		}
	}
}

// take moves a batch from the queue to items, and reports whether other workers are busy.
func (b *Batcher[T]) take(items []T) (_ []T, othersBusy bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	end := b.head
	for weight := 0; end < len(b.queue); end++ {
		if b.Weigh == nil {
			weight++
		} else {
			weight += b.Weigh(b.queue[end])
		}
		if weight > b.Size && end > b.head {
			break
		}
	}
	items = append(items, b.queue[b.head:end]...)
	b.head, b.handling = end, b.handling+len(items)
	if b.head >= len(b.queue)-b.head {
		left := copy(b.queue, b.queue[b.head:])
		clear(b.queue[left:])
		b.queue, b.head = b.queue[:left], 0
	}
	b.waking = false
	b.wakeWorkerLocked()
	return items, b.running-len(b.idle) > 1
}

// awaitWork blocks until there is work for w, and returns false if w should end instead.
func (b *Batcher[T]) awaitWork(w *Worker, handled int) bool {
	b.mu.Lock()
	b.handling -= handled
	b.idle = append(b.idle, w)
	b.wakeWorkerLocked()
	b.mu.Unlock()

	w.idleTimer.Reset(linger)
	select {
	case <-w.wake:
		return true
	case <-w.idleTimer.C:
	case <-b.Group.Stopping():
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	for i, idle := range b.idle {
		if idle == w {
			b.idle = append(b.idle[:i], b.idle[i+1:]...)
			if b.running--; b.running == 0 {
				b.queue, b.head = nil, 0 // give back what a burst allocated
			}
			return false
		}
	}
	<-w.wake // woken just now
	return true
}

func (b *Batcher[T]) replaceWorker(abandoned int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.handling -= abandoned
	b.running--
	b.wakeWorkerLocked()
}
