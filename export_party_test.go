package reentrant

import (
	"context"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
)

// KeepPlaceOpen lets callers join c's newest place for name however late they come, so that a busy
// machine cannot split them up. It returns the func that ends this, or nil if there is no such place yet.
func KeepPlaceOpen(c *Client, name string) (closePlace func()) {
	t := &c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	g := t.newestLocked(name)
	if g == nil || g.stage != sharing {
		return nil
	}
	g.partyLocked()
	g.since = g.since.Add(time.Hour)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if g.stage == sharing {
			g.since = g.party.opened.Add(-time.Hour)
		}
	}
}

// TableIsEmpty reports whether c has no trace of any hold or wait.
func TableIsEmpty(c *Client) bool {
	t := &c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byName)+len(t.waiting)+len(t.due)+len(t.turns)+len(t.waits.all)+len(t.waits.rosters) == 0
}

// FreezeTable makes whoever needs c's table wait until thaw.
func FreezeTable(c *Client) (thaw func()) {
	c.table.mu.Lock()
	return c.table.mu.Unlock
}

// StopWatchdog is the part of Close that ends holds, as a waiter that has yet to hear of Close meets it.
func StopWatchdog(c *Client) { c.table.close() }

// PartyRefusal returns why the newest party that waits for name has had no answer, or nil.
func PartyRefusal(c *Client, name string) error {
	t := &c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if g := t.newestLocked(name); g != nil && g.stage != holding {
		return g.partyLocked().refusal
	}
	return nil
}

func (t *table) newestLocked(name string) *grant {
	if first := t.byName[name]; first != nil {
		return first.previous
	}
	return nil
}

// CheckFrozen does the heartbeat's work while FreezeTable is in force, and waits for the answers.
func CheckFrozen(ctx context.Context, c *Client) {
	for _, g := range c.table.due {
		g.call = nil
		for _, call := range g.appendCheckLocked(nil, clock.Now()) {
			call.Done = nil
			c.transport.Do(ctx, call)
		}
	}
}
