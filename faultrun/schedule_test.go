//go:build linux

package faultrun

import (
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"
)

// The least that a run does.
const (
	shortOperations = 5000 // on each topology
	longOperations  = 1_000_000
	longFaults      = 200
	longFailovers   = 20
)

// A schedule is what one topology meets, in order, and how many operations it must see meanwhile.
type schedule struct {
	faults     []fault
	operations int
}

// plan has each of the topology's faults that match at least once. It is empty if none does.
func (top topology) plan(random *rand.Rand, match *regexp.Regexp) schedule {
	matching := func(kinds ...[]fault) []fault {
		return slices.DeleteFunc(slices.Concat(kinds...), func(f fault) bool { return !match.MatchString(f.name) })
	}
	var s schedule
	switch {
	case *long:
		failing := slices.DeleteFunc(slices.Clone(topologies), func(other topology) bool { return other.failovers == nil })
		s.faults = deal(random, matching(top.failovers), share(longFailovers, failing))
		s.faults = append(s.faults, deal(random, matching(top.faults, top.longOnly), share(longFaults, topologies)-len(s.faults))...)
		s.operations = share(longOperations, topologies)
	case match.String() != "":
		s.faults = matching(top.faults, top.longOnly, top.failovers)
	default:
		s.faults, s.operations = matching(top.faults, top.failovers), shortOperations
	}
	s.faults = deal(random, s.faults, 0)
	return s
}

func share(total float64, among []topology) int {
	return int(math.Ceil(total * *scale / float64(len(among))))
}

// deal returns every kind, and more until it has n, in random order and each as often as the others.
func deal(random *rand.Rand, kinds []fault, n int) (dealt []fault) {
	if len(kinds) == 0 {
		return nil
	}
	n = max(n, len(kinds))
	for len(dealt) < n {
		for _, i := range random.Perm(len(kinds)) {
			dealt = append(dealt, kinds[i])
		}
	}
	return dealt[:n]
}

func (r *run) aim(random *rand.Rand) target {
	g, order := groups[random.IntN(len(groups))], random.Perm(victims)
	return target{
		group: g, name: g.contended()[random.IntN(len(g.contended()))],
		victim: r.clients[order[0]], rival: r.clients[order[1]], bystander: r.clients[order[2]],
		length: time.Duration(100+random.IntN(600)) * time.Millisecond,
	}
}
