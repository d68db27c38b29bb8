package reentrant

import (
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/transport"
)

const (
	// firstBeat is well inside protocol.QuietTime. So a hold that is too young for the client to have
	// subscribed to alarms is still checked before anybody else can get its lock.
	firstBeat     = 50 * time.Millisecond
	beatInterval  = 500 * time.Millisecond
	checksPerBeat = 256
)

// A heartbeat checks that holds are still in Redis, so that a holder need not wait for its next renewal
// to hear of a loss or to put its lock back. Locks that are held only briefly are never checked.
type heartbeat struct {
	nextBeat  clock.Instant // 0 if there was no hold at the last one
	nextIndex int           // in the watchdog's heap, where the next beat goes on
	alarmed   clock.Instant // when holds were last put in doubt
	missed    []*grant      // they became holds too late for that, though they were granted before
}

func (t *table) startHeartbeatLocked(g *grant, sent clock.Instant) {
	switch {
	case sent <= t.alarmed:
		t.missed, t.nextBeat = append(t.missed, g), g.since
	case t.nextBeat == 0:
		t.nextBeat = g.since.Add(firstBeat)
	}
}

// beatLocked appends the checks that are due, and reports whether the client must listen for alarms.
func (t *table) beatLocked(now clock.Instant, calls []*transport.Call) (_ []*transport.Call, listen bool) {
	if t.nextBeat == 0 || now < t.nextBeat {
		return calls, false
	}
	for _, g := range t.missed {
		for g.heir != nil {
			g = g.heir
		}
		calls = g.appendCheckLocked(calls, now)
	}
	t.missed, t.nextBeat = nil, 0
	for _, g := range t.due {
		if due := g.since.Add(firstBeat); !g.overdue(now) && (t.nextBeat == 0 || due < t.nextBeat) {
			if t.nextBeat = due; due <= now {
				break
			}
		}
	}
	if t.nextBeat == 0 || t.nextBeat > now {
		return calls, false
	}
	for range min(checksPerBeat, len(t.due)) {
		t.nextIndex = (t.nextIndex + 1) % len(t.due)
		calls = t.due[t.nextIndex].appendCheckLocked(calls, now)
	}
	t.nextBeat = now.Add(beatInterval)
	return calls, true
}

// appendCheckLocked passes over a hold that has ended, or whose last call has yet to be sent.
func (g *grant) appendCheckLocked(calls []*transport.Call, now clock.Instant) []*transport.Call {
	if g.heapIndex == 0 || g.overdue(now) || g.call != nil && g.call.Queued() {
		return calls
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.state.Depth() == 0 { // Unlock has yet to take it out of the table
		return calls
	}
	return append(calls, g.backgroundCallLocked(protocol.VerbCheck, now, now.Add(2*beatInterval)))
}

// check looks at once whether the holds that an alarm is for are still in Redis.
func (t *table) check(alarm protocol.Alarm) {
	t.mu.Lock()
	var calls []*transport.Call
	t.alarmed = clock.Now()
	for g := range t.holdsOnLocked(alarm.Name) {
		calls = g.appendCheckLocked(calls, t.alarmed)
	}
	for i := 0; alarm.Covers != nil && i < len(t.due); i++ {
		if g := t.due[i]; alarm.Covers(g.state.Key) {
			calls = g.appendCheckLocked(calls, t.alarmed)
		}
	}
	t.mu.Unlock()
	t.client.transport.Start(calls...)
}

func (t *table) checkAll() { t.check(protocol.Alarm{Covers: func(string) bool { return true }}) }
