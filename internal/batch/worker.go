package batch

import (
	"context"
	"time"
)

// A Worker is the goroutine that handles a batch.
type Worker struct {
	ctx        context.Context
	cancel     context.CancelFunc
	wake       chan struct{}
	idleTimer  *time.Timer
	stallTimer *time.Timer
	onStall    chan func()
	abandoned  chan struct{}
	replaced   bool
}

func newWorker(replace func()) *Worker {
	w := &Worker{
		wake:      make(chan struct{}, 1),
		idleTimer: time.NewTimer(linger),
		onStall:   make(chan func(), 1),
		abandoned: make(chan struct{}),
	}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.stallTimer = time.AfterFunc(time.Hour, func() {
		(<-w.onStall)()
		w.cancel()
		replace()
		close(w.abandoned)
	})
	w.stallTimer.Stop()
	return w
}

// Block runs a call that may ignore its ctx, and reports whether it returned within limit. If it
// does not, stalled runs on another goroutine and the batcher goes on with another worker; Block still
// returns only after both call and stalled have. A handler must not call it again after that.
func (w *Worker) Block(limit time.Duration, call func(context.Context), stalled func()) bool {
	w.onStall <- stalled
	w.stallTimer.Reset(limit)
	call(w.ctx)
	if w.stallTimer.Stop() {
		<-w.onStall
		return true
	}
	<-w.abandoned
	w.replaced = true
	return false
}
