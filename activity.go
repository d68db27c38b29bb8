package reentrant

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/hold"
)

// Activity is what one client holds and waits for, oldest first. It prints as a table of plain text.
type Activity struct {
	Holds []ActiveHold
	Waits []ActiveWait
}

// An ActiveHold is a lock that the client holds.
type ActiveHold struct {
	Name   string
	Label  string
	Age    time.Duration
	Depth  int    // its levels in this client
	Caller string // the file and line that took its outermost level
}

// An ActiveWait is a call that waits.
type ActiveWait struct {
	Name    string
	Label   string
	Age     time.Duration
	ForTurn bool   // it waits for another goroutine of the same holder, and not in line
	Caller  string // its file and line
}

// Activity lists this client's holds and waits, as for a debug page. It does no I/O.
func (c *Client) Activity() (a Activity) {
	t := &c.table
	var holdSites, waitSites []callSite // looked up later, since that is slow
	t.mu.Lock()
	now := clock.Now()
	for _, g := range t.due {
		g.mu.Lock()
		if g.state.Check(now); g.state.Phase() == hold.Live {
			h := ActiveHold{Name: g.name, Label: g.state.Terms.Label, Age: now.Sub(g.since), Depth: g.state.Depth()}
			a.Holds, holdSites = append(a.Holds, h), append(holdSites, g.outermost.caller)
		}
		g.mu.Unlock()
	}
	for w := range t.waits.all {
		a.Waits = append(a.Waits, ActiveWait{Name: w.name, Label: w.label, Age: now.Sub(w.began), ForTurn: w.grant == nil})
		waitSites = append(waitSites, w.caller)
	}
	t.mu.Unlock()

	lines := map[callSite]string{}
	for _, site := range slices.Concat(holdSites, waitSites) {
		if lines[site] == "" {
			lines[site] = site.String()
		}
	}
	for i, site := range holdSites {
		a.Holds[i].Caller = lines[site]
	}
	for i, site := range waitSites {
		a.Waits[i].Caller = lines[site]
	}
	slices.SortFunc(a.Holds, func(x, y ActiveHold) int { return cmp.Or(cmp.Compare(y.Age, x.Age), cmp.Compare(x.Name, y.Name)) })
	slices.SortFunc(a.Waits, func(x, y ActiveWait) int { return cmp.Or(cmp.Compare(y.Age, x.Age), cmp.Compare(x.Name, y.Name)) })
	return a
}

// String returns a table with a line for each hold and wait. Names and labels are quoted.
func (a Activity) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(state, name, label string, age time.Duration, depth, caller string) {
		_, _ = fmt.Fprintf(table, "%s\t%q\t%q\t%v\t%s\t%s\n", state, name, label, age.Round(time.Millisecond), depth, caller)
	}
	_, _ = fmt.Fprintln(table, "STATE\tNAME\tLABEL\tAGE\tDEPTH\tCALLER") // a strings.Builder cannot fail
	for _, h := range a.Holds {
		row("holds", h.Name, h.Label, h.Age, fmt.Sprint(h.Depth), h.Caller)
	}
	for _, w := range a.Waits {
		state := "waits in line"
		if w.ForTurn {
			state = "waits for a turn"
		}
		row(state, w.Name, w.Label, w.Age, "-", w.Caller)
	}
	_ = table.Flush()
	return text.String()
}
