package transport

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
)

// A timeout ends the waits for one reused Call. Starting and stopping a timer for each would be a tenth
// of a lock's cost. So the timer is left running, and looks at the present limit when it fires.
type timeout struct {
	wake chan<- struct{} // the call's own, since a second channel would make its select much dearer

	limit atomic.Int64 // a clock.Instant; 0 if nobody waits, or once it has passed
	armed atomic.Int64 // when timer fires; 0 if it will not

	mu    sync.Mutex // guards timer, and the writing of armed
	timer *time.Timer
}

func (t *timeout) set(limit clock.Instant) {
	t.limit.Store(int64(limit))
	// arm writes armed before it reads limit, so one of the two sees what the other did.
	if armed := t.armed.Load(); armed == 0 || armed > int64(limit) {
		t.arm()
	}
}

// clear reports whether the limit has passed, in which case wake is signalled.
func (t *timeout) clear() (passed bool) { return t.limit.Swap(0) == 0 }

// arm signals if the limit has passed, and otherwise has the timer call it again then.
func (t *timeout) arm() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.armed.Store(0)
	limit := t.limit.Load()
	switch left := clock.Until(clock.Instant(limit)); {
	case limit == 0:
	case left <= 0:
		if t.limit.CompareAndSwap(limit, 0) {
			t.wake <- struct{}{}
		}
	case t.timer == nil:
		t.armed.Store(limit)
		t.timer = time.AfterFunc(left, t.arm)
	default:
		t.armed.Store(limit)
		t.timer.Reset(left)
	}
}
