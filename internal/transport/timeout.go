package transport

import (
	"sync"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
)

// A timeout ends the waits for one reused Call. Starting and stopping a timer for each would be a tenth
// of a lock's cost. So the timer is left running, and looks at the present limit when it fires.
type timeout struct {
	wake chan<- struct{} // the call's own, since a second channel would make its select much dearer

	mu    sync.Mutex    // guards the fields below
	limit clock.Instant // 0 if nobody waits, or once it has passed
	armed clock.Instant // when timer fires; 0 if it will not
	timer *time.Timer
}

func (t *timeout) set(limit clock.Instant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.limit = limit; t.armed == 0 || t.armed > limit {
		t.armLocked()
	}
}

// clear reports whether the limit has passed, in which case wake has been signalled.
func (t *timeout) clear() (passed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	passed, t.limit = t.limit == 0, 0
	return passed
}

func (t *timeout) armLocked() {
	if t.armed = t.limit; t.timer == nil {
		t.timer = time.AfterFunc(clock.Until(t.limit), t.fire)
	} else {
		t.timer.Reset(clock.Until(t.limit))
	}
}

func (t *timeout) fire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch t.armed = 0; {
	case t.limit == 0:
	case clock.Now() < t.limit:
		t.armLocked()
	default:
		t.limit = 0
		t.wake <- struct{}{}
	}
}
