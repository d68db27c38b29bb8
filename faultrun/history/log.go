package history

import (
	"maps"
	"slices"
	"sync"
)

// A Log keeps the newest report of each attempt. The zero Log is ready for concurrent use.
type Log struct {
	mu         sync.Mutex // guards the fields below
	attempts   map[ID]Attempt
	lastGrant  map[Seat]Time
	latest     map[string]ID // by name
	operations int
	deadlock   Time
}

// Put records a report.
func (l *Log) Put(a Attempt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.attempts == nil {
		l.attempts, l.lastGrant, l.latest = map[ID]Attempt{}, map[Seat]Time{}, map[string]ID{}
	}
	if a.returned() && !l.attempts[a.ID].returned() {
		l.operations++
	}
	if a.Outcome == Released || a.Outcome == Lost {
		l.operations++
	}
	if a.Outcome == Deadlocked {
		l.deadlock = max(l.deadlock, a.Ended)
	}
	l.attempts[a.ID] = a
	l.lastGrant[a.Seat] = max(l.lastGrant[a.Seat], a.Granted)
	if a.Granted > l.attempts[l.latest[a.Name]].Granted {
		l.latest[a.Name] = a.ID
	}
}

// Get returns an attempt. It is the zero Attempt until it has been reported.
func (l *Log) Get(id ID) Attempt {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.attempts[id]
}

// Latest returns the attempt that was the last to be granted a name, or the zero Attempt.
func (l *Log) Latest(name string) Attempt {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.attempts[l.latest[name]]
}

// Operations counts the acquisitions and releases that have returned.
func (l *Log) Operations() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.operations
}

// LastDeadlock returns when a call last returned ErrDeadlock.
func (l *Log) LastDeadlock() Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.deadlock
}

// GrantedSince reports whether any of the chosen seats has had a grant after t.
func (l *Log) GrantedSince(t Time, chosen func(Seat) bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for seat, granted := range l.lastGrant {
		if granted > t && chosen(seat) {
			return true
		}
	}
	return false
}

// Attempts returns them all, in no order.
func (l *Log) Attempts() []Attempt {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.attempts))
}
