package reentrant

import (
	"time"

	"github.com/reentrant/reentrant/internal/clock"
)

// Listening reports whether c has a waiter that knows it is in line, and a subscription that works.
func Listening(c *Client) bool {
	c.inbox.mu.Lock()
	defer c.inbox.mu.Unlock()
	return c.inbox.waiters > 0 && c.inbox.working.Load()
}

// Subscribed reports whether c has a subscription that works.
func Subscribed(c *Client) bool { return c.inbox.working.Load() }

// AgeWaits makes c's present waits seem to have begun d earlier.
func AgeWaits(c *Client, d time.Duration) {
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	for w := range c.table.waits.all {
		w.began = w.began.Add(-d)
		if g := w.grant; g != nil && g.party != nil && g.party.roster.sent != 0 {
			g.party.roster.sent = g.party.roster.sent.Add(-d)
		}
	}
}

// Scans returns a func that reports whether c has looked over its waits from start to end since this call.
// With search, that includes a search for deadlocks.
func Scans(c *Client, search bool) (done func() bool) {
	waits, since := &c.table.waits, clock.Now()
	return func() bool {
		c.table.mu.Lock()
		defer c.table.mu.Unlock()
		if search {
			return waits.searched > since && !waits.searching
		}
		return waits.scanned > since.Add(2*scanInterval)
	}
}
