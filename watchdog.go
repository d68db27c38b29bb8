package reentrant

import (
	"container/heap"
	"sync"
	"time"
)

// A watchdog renews all of a client's grants and ends those whose lease has run out, from one timer.
// It never waits for I/O, a hook or a log: a stuck socket must not delay the news of a loss.
type watchdog struct {
	client *Client

	mu      sync.Mutex // guards the fields below; taken before a grant's
	grants  grantHeap
	timer   *time.Timer
	armed   time.Time // when the timer fires; zero if it will not
	stopped bool
}

// add starts renewing g, and returns false if the watchdog has stopped.
func (w *watchdog) add(g *grant) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return false
	}
	g.mu.Lock()
	g.wake = g.nextWakeLocked()
	g.mu.Unlock()
	heap.Push(&w.grants, g)
	w.armLocked()
	return true
}

// remove leaves the timer alone: firing for nothing is cheaper than resetting it on every Unlock.
func (w *watchdog) remove(g *grant) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if g.heapIndex > 0 {
		heap.Remove(&w.grants, g.heapIndex-1)
	}
}

func (w *watchdog) armLocked() {
	if len(w.grants) == 0 {
		return
	}
	wake := w.grants[0].wake
	if !w.armed.IsZero() && !wake.Before(w.armed) {
		return
	}
	w.armed = wake
	if w.timer == nil {
		w.timer = time.AfterFunc(time.Until(wake), w.tick)
	} else {
		w.timer.Reset(time.Until(wake))
	}
}

func (w *watchdog) tick() {
	w.mu.Lock()
	var renewals []*op
	for now := time.Now(); len(w.grants) > 0 && !w.grants[0].wake.After(now); {
		g := w.grants[0]
		renewal, alive := w.tendLocked(g, now)
		if renewal != nil {
			renewals = append(renewals, renewal)
		}
		if alive {
			heap.Fix(&w.grants, 0)
		} else {
			heap.Pop(&w.grants)
		}
	}
	w.armed = time.Time{}
	w.armLocked()
	w.mu.Unlock()
	w.client.store.start(renewals...)
}

// tendLocked sets g.wake to a time after now, and returns a renewal if one is due.
func (w *watchdog) tendLocked(g *grant, now time.Time) (renewal *op, alive bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.checkLocked(); g.state != held {
		return nil, false
	}
	if g.wake = g.nextWakeLocked(); g.wake.After(now) {
		return nil, true
	}

	// A renewal that is slow to be answered gets company, since its connection may be dead.
	patience := min(g.receipt.lease/10, 500*time.Millisecond)
	g.wake = now.Add(patience)
	if deadline := g.deadlineTime(); deadline.Before(g.wake) {
		g.wake = deadline
	}
	if g.renewal != nil {
		if sentTo, finished := g.renewal.progress(); sentTo == nil && !finished {
			return nil, true // still queued; another would only queue behind it
		}
	}
	g.renewal = g.renewalOpLocked(g.wake)
	return g.renewal, true
}

func (g *grant) renewalOpLocked(retryUntil time.Time) *op {
	return &op{
		verb: verbKeep, renewal: true, key: g.key, subject: g.receipt.text,
		parameters: g.keepParametersLocked(g.receipt.lease), retryUntil: retryUntil, then: g.renewed,
	}
}

// commitMinHold lets Redis honour a MinHold even if the holder dies. That waits until the caller
// has the hold, so that an acquisition that fails never keeps others out for more than a lease.
func (w *watchdog) commitMinHold(g *grant, minHold time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.minHold = true; minHold > time.Until(g.deadlineTime()) {
		g.renewAt, g.capped = time.Now(), false
		w.rescheduleLocked(g)
	}
}

// rescheduleLocked needs g's mutex too.
func (w *watchdog) rescheduleLocked(g *grant) {
	if g.heapIndex > 0 {
		g.wake = g.nextWakeLocked()
		heap.Fix(&w.grants, g.heapIndex-1)
		w.armLocked()
	}
}

func (g *grant) nextWakeLocked() time.Time {
	if g.capped {
		return g.deadlineTime()
	}
	return g.renewAt
}

// renewed takes in a finished renewal.
func (g *grant) renewed(o *op) {
	w := &g.client.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.renewal == o {
		g.renewal = nil
	}
	if g.checkLocked(); !g.leasedLocked() {
		return
	}
	if o.err != nil {
		g.trouble = o.err
		g.client.reportRenewal(g, o.err)
		return
	}
	if g.keptLocked(o.reply, 0); !g.leasedLocked() {
		return
	}
	g.extendLocked(o.sent, o.ttl)
	g.capped, g.provisional = g.capped || o.ttl < g.receipt.lease, false
	g.client.reportRenewal(g, nil)
	w.rescheduleLocked(g)
}

// grantsOf looks at every grant, so it is for rare calls only.
func (w *watchdog) grantsOf(name string) (grants []*grant) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, g := range w.grants {
		if g.name == name {
			grants = append(grants, g)
		}
	}
	return grants
}

// stop ends renewal and returns the grants that were being renewed.
func (w *watchdog) stop() []*grant {
	w.mu.Lock()
	defer w.mu.Unlock()
	grants := w.grants
	for _, g := range grants {
		g.heapIndex = 0
	}
	w.grants, w.stopped = nil, true
	if w.timer != nil {
		w.timer.Stop()
	}
	return grants
}

// A grantHeap has the grant that next needs attention first.
type grantHeap []*grant

func (h *grantHeap) Len() int           { return len(*h) }
func (h *grantHeap) Less(i, j int) bool { return (*h)[i].wake.Before((*h)[j].wake) }

func (h *grantHeap) Swap(i, j int) {
	grants := *h
	grants[i], grants[j] = grants[j], grants[i]
	grants[i].heapIndex, grants[j].heapIndex = i+1, j+1
}

func (h *grantHeap) Push(x any) {
	g, _ := x.(*grant)
	*h = append(*h, g)
	g.heapIndex = len(*h)
}

func (h *grantHeap) Pop() any {
	last := len(*h) - 1
	g := (*h)[last]
	(*h)[last], *h, g.heapIndex = nil, (*h)[:last], 0
	return g
}
