//go:build linux

package worker

import (
	"context"
	"sync"
	"time"
)

// A throttle makes lanes pause between their calls, except during a rush. So a run takes no more of
// the processor than its operations need.
type throttle struct {
	mu     sync.Mutex // guards the fields below
	left   int        // the operations that the rush has yet to make
	rushed chan struct{}
}

// rush ends the present pauses, and skips further ones for n operations.
func (t *throttle) rush(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.left = max(t.left, n); t.rushed != nil {
		close(t.rushed)
		t.rushed = nil
	}
}

func (t *throttle) spend(operations int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.left -= operations
}

func (t *throttle) pause(ctx context.Context, d time.Duration) {
	t.mu.Lock()
	if t.rushed == nil {
		t.rushed = make(chan struct{})
	}
	rushing, rushed := t.left > 0, t.rushed
	t.mu.Unlock()
	if rushing {
		return
	}
	select {
	case <-rushed:
	case <-ctx.Done():
	case <-time.After(d):
	}
}
