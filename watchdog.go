package reentrant

import (
	"container/heap"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/hold"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/transport"
)

// A watchdog renews all of a client's holds and ends those whose lease has run out, from one timer.
// It never waits for I/O, a hook or a log, so a stuck socket cannot delay the news of a loss.
type watchdog struct {
	due     grantHeap
	timer   *time.Timer
	armed   clock.Instant // when the timer fires; 0 if it will not
	stopped bool
	logged  clock.Instant // when a failed renewal was last logged
	heartbeat
}

// watchLocked starts renewing g, whose grant was asked for at sent. It needs g's mutex too, and returns
// false if the watchdog has stopped.
func (t *table) watchLocked(g *grant, sent clock.Instant) bool {
	if t.stopped {
		return false
	}
	g.deadline.Store(int64(g.state.Deadline()))
	g.wake = g.state.Wake()
	heap.Push(&t.due, g)
	t.startHeartbeatLocked(g, sent)
	t.armLocked()
	return true
}

// unwatchLocked leaves the timer alone: firing for nothing is cheaper than resetting it on every Unlock.
func (t *table) unwatchLocked(g *grant) {
	if g.heapIndex > 0 {
		heap.Remove(&t.due, int(g.heapIndex)-1)
	}
}

// rescheduleLocked needs g's mutex too.
func (t *table) rescheduleLocked(g *grant) {
	if g.heapIndex > 0 && g.wake != g.state.Wake() {
		g.wake = g.state.Wake()
		heap.Fix(&t.due, int(g.heapIndex)-1)
		t.armLocked()
	}
}

func (t *table) armLocked() {
	if len(t.due) == 0 {
		return
	}
	wake := t.due[0].wake
	if t.nextBeat != 0 {
		wake = min(wake, t.nextBeat)
	}
	if t.armed != 0 && t.armed <= wake {
		return
	}
	if t.armed = wake; t.timer == nil {
		t.timer = time.AfterFunc(clock.Until(wake), t.tick)
	} else {
		t.timer.Reset(clock.Until(wake))
	}
}

func (t *table) tick() {
	t.mu.Lock()
	var calls []*transport.Call
	now := clock.Now()
	for len(t.due) > 0 && t.due[0].wake <= now {
		g := t.due[0]
		g.mu.Lock()
		duty := g.state.Tick(now)
		if duty == hold.Renew {
			g.reportForgottenLocked(now)
		}
		// A renewal that has not even been sent needs no other behind it.
		if duty == hold.Renew && (g.call == nil || !g.call.Queued() || g.call.Verb != protocol.VerbRenew) {
			calls = append(calls, g.backgroundCallLocked(protocol.VerbRenew, now, g.state.Wake()))
		}
		g.wake = g.state.Wake()
		g.mu.Unlock()
		if duty == hold.Forget {
			t.removeLocked(g)
		} else {
			heap.Fix(&t.due, 0)
		}
	}
	calls, listen := t.beatLocked(now, calls)
	t.armed = 0
	t.armLocked()
	t.mu.Unlock()

	if t.client.transport.Start(calls...); listen {
		t.client.inbox.listenForAlarms()
	}
}

// backgroundCallLocked returns a renewal or a check. It needs the table's mutex and g's.
func (g *grant) backgroundCallLocked(verb protocol.Verb, now, retryUntil clock.Instant) *transport.Call {
	g.call = g.newCallLocked(verb, now)
	g.call.RetryUntil, g.call.Done = retryUntil, g.answered
	return g.call
}

// answered takes in the result of a renewal or a check.
func (g *grant) answered(call *transport.Call, r *protocol.Result) {
	t, now := &g.client.table, clock.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if g.call == call {
		g.call = nil
	}
	g = g.lockHeir()
	defer g.mu.Unlock()
	if call.Verb == protocol.VerbCheck {
		g.state.Checked(now, r)
		t.rescheduleLocked(g)
		return
	}
	if !g.state.Renewed(now, r) {
		return
	}
	g.deadline.Store(int64(g.state.Deadline()))
	t.rescheduleLocked(g)
	// An outage fails every hold's renewal, so at most one is logged each second.
	if r.Err != nil && now.Sub(t.logged) >= time.Second {
		t.logged = now
		g.client.warn("reentrant: renewal failed", "name", g.name, "left", g.state.Deadline().Sub(now), "error", r.Err)
	}
	g.client.reportRenewalLater(g.name, r.Err)
}

func (t *table) commitMinHold(g *grant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.state.CommitMinHold(clock.Now())
	t.rescheduleLocked(g)
}

// close ends all holds and their renewal. They stay in the table, since their owners may still release them.
func (t *table) close() {
	t.mu.Lock()
	var calls []*transport.Call
	for _, g := range t.due {
		g.mu.Lock()
		if now := clock.Now(); g.state.Close(now) {
			calls = append(calls, g.backgroundCallLocked(protocol.VerbRenew, now, now))
		}
		g.heapIndex = 0
		g.mu.Unlock()
	}
	if t.due, t.stopped = nil, true; t.timer != nil {
		t.timer.Stop()
	}
	t.mu.Unlock()
	t.client.transport.Start(calls...)
}

// A grantHeap has the grant that next needs attention first.
type grantHeap []*grant

func (h *grantHeap) Len() int           { return len(*h) }
func (h *grantHeap) Less(i, j int) bool { return (*h)[i].wake < (*h)[j].wake }

func (h *grantHeap) Swap(i, j int) {
	a, b := (*h)[i], (*h)[j]
	(*h)[i], (*h)[j], a.heapIndex, b.heapIndex = b, a, b.heapIndex, a.heapIndex
}

func (h *grantHeap) Push(x any) {
	g, _ := x.(*grant)
	*h = append(*h, g)
	g.heapIndex = int32(len(*h)) //nolint:gosec // memory runs out first
}

func (h *grantHeap) Pop() any {
	last := len(*h) - 1
	g := (*h)[last]
	(*h)[last], *h, g.heapIndex = nil, (*h)[:last], 0
	return g
}
