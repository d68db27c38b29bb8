package main

import (
	"cmp"
	"slices"
)

// best returns the entry with the best median. There must be one.
func best(entries []entry, m metric) entry {
	byMedian := func(a, b entry) int { return cmp.Compare(a.median(m), b.median(m)) }
	if m.better == lower {
		return slices.MinFunc(entries, byMedian)
	}
	return slices.MaxFunc(entries, byMedian)
}

// summarySection has a row for each cell in which reentrant met a peer.
func summarySection(cells []cell) string {
	var rows [][]string
	for _, c := range cells {
		our, peers := c.among(ours), c.among(everyPeer...)
		if len(our) == 0 || len(peers) == 0 {
			continue
		}
		fastest := best(peers, rate)
		rows = append(rows, []string{
			c.title(), fastest.name, our[0].show(rate), fastest.show(rate), times(speedup(our[0], fastest)),
			our[0].show(p99), best(peers, p99).show(p99),
		})
	}
	header := []string{"Workload", "Fastest peer", "Our locks/s", "Its locks/s", "Ours", "Our p99 wait, ms", "Lowest of any peer"}
	return table("Summary", 2, header, rows)
}

// neighbourSection sets a small client's figures beside a large client against those beside an equal.
func neighbourSection(cells []cell) string {
	var rows [][]string
	for _, crowded := range cells {
		if !crowded.workload.lastAlone || crowded.workload.goroutines == 2 {
			continue
		}
		control := beside(1, crowded.workload.getAndSet)
		at := slices.IndexFunc(cells, func(c cell) bool { return c.workload == control && c.route.network == crowded.route.network })
		if at < 0 {
			continue
		}
		for i, e := range crowded.entries {
			even := cells[at].entries[i]
			rows = append(rows, []string{crowded.title(), e.name, e.show(smallRate), even.show(smallRate), e.show(smallP99), even.show(smallP99)})
		}
	}
	header := []string{"Workload", "Contender", smallRate.title, "Beside a client of 1", smallP99.title, "Beside a client of 1"}
	return table("What a process with many goroutines costs one with few", 2, header, rows)
}
