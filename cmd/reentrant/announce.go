package main

import (
	"context"
	"fmt"
	"time"

	"github.com/reentrant/reentrant"
)

const (
	// quietWait is how long a wait may take before the user is told about it.
	quietWait = 250 * time.Millisecond

	// announcePoll is how often to look again while nobody is in the way, as during a recovery.
	announcePoll = time.Second
)

// announceWaits returns a hook that fills waiting when a wait begins.
func announceWaits(waiting chan<- struct{}) reentrant.Hooks {
	return reentrant.Hooks{Waiting: func(context.Context, reentrant.WaitEvent) {
		select {
		case waiting <- struct{}{}:
		default:
		}
	}}
}

// sayWhoIsInTheWay says it once, unless ctx ends first. fence is that of the enclosing hold, or 0.
func (s *server) sayWhoIsInTheWay(ctx context.Context, name string, fence int64) {
	select {
	case <-ctx.Done():
		return
	case <-s.waiting: // a slow connection is no wait
	}
	for pause := quietWait; ; pause = announcePoll {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		state, err := s.locks.Inspect(ctx, name)
		if message := describeWait(name, state, fence); err == nil && ctx.Err() == nil && message != "" {
			say("%s", message)
			return
		}
	}
}

// describeWait returns "" if state shows nobody to wait for.
func describeWait(name string, state reentrant.State, fence int64) string {
	for _, h := range state.Holders {
		if h.Fence == fence {
			return fmt.Sprintf("waiting for a turn at %s, behind another process inside the hold of %s", word(name), describeHolder(h))
		}
	}
	// With nobody in line, the holder is this run itself.
	if state.Mode == reentrant.ModeFree || state.Mode != reentrant.ModeForeign && len(state.Waiters) == 0 {
		return ""
	}
	return fmt.Sprintf("waiting for %s, which is %s", word(name), describeHolders(state))
}
