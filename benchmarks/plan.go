package main

import (
	"slices"
	"time"
)

// A plan says what to compare, and for how long.
type plan struct {
	workloads  []workload
	networks   []network
	contenders []contender
	rounds     int
	timing     timing
	jitWarmUp  time.Duration

	// What is asked for by name runs everywhere that it can. Otherwise some is left out, to save time.
	namedNetworks, namedContenders bool
}

func (p plan) cells(routes []route) []cell {
	var cells []cell
	for _, w := range p.workloads {
		for _, r := range routes {
			if w.remoteOnly && r.network == loopback && !p.namedNetworks {
				continue
			}
			c := cell{workload: w, route: r}
			for _, contender := range p.entrants(w) {
				c.entries = append(c.entries, entry{contender: contender})
			}
			if len(c.entries) > 0 {
				cells = append(cells, c)
			}
		}
	}
	return cells
}

// entrants returns the contenders that run a workload.
func (p plan) entrants(w workload) []contender {
	var entrants []contender
	for _, c := range p.contenders {
		switch {
		case w.nested() && c.class == ours:
			entrants = append(entrants, contender{c.name, ours, connectReentrant(w.depth)})
		case w.nested() != (c.class == inJava): // no Go peer nests, and Java runs nothing else
		case p.namedContenders || w.needs(c.class):
			entrants = append(entrants, c)
		}
	}
	return slices.Concat(entrants, w.floors())
}

// needs reports whether a class can change what a workload shows. "-contenders all" puts that to the test.
func (w workload) needs(c class) bool {
	switch {
	case w.lastAlone: // this compares reentrant with itself
		return c == ours
	case c == fastPolling: // nobody polls for a free name, so it is the same as the peer as shipped
		return w.contended()
	case c == autoPipelined: // a sole holder waits for each reply, so a batch only adds a step to its turn
		return w.shared != 1 && w.goroutines > 1
	}
	return true
}
