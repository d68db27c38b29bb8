package reentrant

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"time"
	"weak"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/protocol"
)

// This file makes a stuck lock explain itself.

const (
	slowWait = time.Second      // from here on a wait takes part in the search for deadlocks
	longWait = 30 * time.Second // a wait is logged once it has lasted this long

	// describeAfter is how long a wait must have lasted for its error to name the holder, which costs Redis a look.
	describeAfter = 50 * time.Millisecond
)

// A callSite is where the program called this package.
type callSite [1]uintptr

// callerOfCaller returns the site that called the function which calls it. It is short enough to be
// inlined, which leaves one frame less to unwind.
func callerOfCaller() (s callSite) {
	runtime.Callers(3, s[:])
	return s
}

func (s callSite) String() string {
	if s[0] == 0 {
		return ""
	}
	frame, _ := runtime.CallersFrames(s[:]).Next()
	return fmt.Sprintf("%s:%d", frame.File, frame.Line)
}

// agedWaitsLocked returns the waits that have become slow or long, and starts a search for deadlocks if one is due.
func (t *table) agedWaitsLocked(now clock.Instant) (aged []*wait) {
	search := false
	for w := range t.waits.all {
		if age := now.Sub(w.began); !w.slow && age >= slowWait || !w.logged && age >= longWait {
			aged = append(aged, w)
		}
		search = search || len(w.holds) > 0
	}
	if search && !t.waits.searching && now.Sub(t.waits.searched) >= searchInterval {
		t.waits.searching, t.waits.searched = true, now
		t.client.group.Go(t.client.searchForDeadlocks)
	}
	return aged
}

// tendAged has each slow wait say what it holds, and logs each long one.
func (c *Client) tendAged(aged []*wait) {
	t, long, dos := &c.table, map[string][]*wait{}, runningDos{}
	for _, w := range aged {
		var holds []protocol.HoldRef
		if w.grant != nil {
			if holds = w.heldMeanwhile(dos); w.waitsForOwnTurn(dos) {
				t.failWait(w, errInOwnDo)
			}
		}
		t.mu.Lock()
		if g := w.grant; !w.slow && len(holds) > 0 && g.wait == w {
			w.holds = holds
			t.rosterChangedLocked(g.partyLocked())
		}
		if w.slow = true; !w.logged && clock.Now().Sub(w.began) >= longWait {
			w.logged, long[w.name] = true, append(long[w.name], w)
		}
		t.mu.Unlock()
	}
	if len(long) > 0 {
		c.group.Go(func() {
			for name, waits := range long {
				c.logLongWaits(name, waits)
			}
		})
	}
}

func (c *Client) logLongWaits(name string, waits []*wait) {
	holder := "unknown"
	if !c.group.Stopped() {
		page := c.transport.Do(context.Background(), c.transport.NewCall(protocol.Inspect(c.config.prefix.LockKey(name), 1, ""), clock.Now()))
		holder = cmp.Or(describeHolder(&page), holder)
	}
	for _, w := range waits {
		attributes := []any{"name", name, "waited", clock.Now().Sub(w.began).Round(time.Second), "at", w.caller.String(), "holder", holder}
		if w.grant == nil {
			c.warn("reentrant: still waiting for another goroutine of the same holder to leave", append(attributes, "inside", c.innermostSite(name))...)
		} else {
			c.warn("reentrant: still waiting for a lock", attributes...)
		}
	}
}

// innermostSite returns the line of code that took this client's newest level of name.
func (c *Client) innermostSite(name string) (site string) {
	for g := range c.table.holdsOn(name) {
		for l := range g.state.Levels {
			site = cmp.Or(l.caller.String(), site)
		}
		break
	}
	return site
}

// describeHolder reads the result of an inspection of one entry. It returns "" if that shows no holder.
func describeHolder(page *protocol.Result) string {
	if page.Err != nil || page.Status != protocol.StatusEntries {
		return ""
	}
	entries, _, _ := protocol.ParsePage(page.Page, nil)
	if len(entries) == 0 || entries[0].Count == 0 {
		return ""
	}
	return fmt.Sprintf("%s for %v", describe(&entries[0]), entries[0].Age)
}

// describe quotes an owner and a label, so that they are safe in a log or on a terminal.
func describe(e *protocol.Entry) string {
	if e.Label == "" {
		return fmt.Sprintf("%q", e.Owner)
	}
	return fmt.Sprintf("%q (%q)", e.Owner, e.Label)
}

// reportForgottenLocked logs each level that the program seems to have forgotten. It is not released,
// since a program may mean to hold a lock for life.
func (g *grant) reportForgottenLocked(now clock.Instant) {
	for l := range g.state.Levels {
		var message string
		switch {
		case l.reported:
		case l.ctx.Err() != nil:
			if extra := l.rare(); extra.ctxEnded == 0 {
				extra.ctxEnded = now
			} else if now.Sub(extra.ctxEnded) >= g.state.Terms.Lease {
				message = "reentrant: a lock is still held a lease after its ctx ended"
			}
		case l.by == byDo || g.state.Named: // Do will release it, or its owner can
		case l.handle != nil:
			l.handle, l.weakHandle = nil, weak.Make(l.handle)
		case l.weakHandle.Value() == nil:
			message = "reentrant: a lock is still held, and nothing refers to it that could unlock it"
		}
		if message != "" {
			l.reported = true
			g.client.warn(message, "name", g.name, "held", now.Sub(g.since).Round(time.Millisecond), "at", l.caller.String())
		}
	}
}
