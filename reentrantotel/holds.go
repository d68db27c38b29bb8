package reentrantotel

import (
	"maps"
	"sync"
	"time"
)

// A levelID matches an EndEvent to its AcquireEvent.
type levelID struct {
	name  string
	fence int64
	count int
}

// openHolds has the levels that have not ended. The zero value is empty.
type openHolds struct {
	mu     sync.Mutex
	levels map[levelID]openLevel
}

// Levels may go in any order, so two of one lock can have made the same count.
type openLevel struct {
	since time.Time // of the first
	n     int
}

func (h *openHolds) add(id levelID, since time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.levels == nil {
		h.levels = map[levelID]openLevel{}
	}
	l := h.levels[id]
	if l.n++; l.n == 1 {
		l.since = since
	}
	h.levels[id] = l
}

func (h *openHolds) remove(id levelID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if l := h.levels[id]; l.n > 1 {
		h.levels[id] = openLevel{l.since, l.n - 1}
	} else {
		delete(h.levels, id)
	}
}

// ages returns the age of each group's oldest level.
func (h *openHolds) ages(group func(name string) string) map[string]time.Duration {
	h.mu.Lock()
	levels := maps.Clone(h.levels) // so that no acquisition waits for the user's func
	h.mu.Unlock()
	ages, now := map[string]time.Duration{}, time.Now()
	for id, l := range levels {
		name := group(id.name)
		ages[name] = max(ages[name], now.Sub(l.since))
	}
	return ages
}
