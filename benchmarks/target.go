package main

import (
	"cmp"
	"slices"
)

// A target is a figure that reentrant has to reach in one cell. More is always better.
type target struct {
	workload  workload
	network   network
	score     score
	must, aim float64 // 0 where there is none
}

// A score rates our entry in a cell, against the strongest entry of the rival classes if it has any.
type score struct {
	title  string
	rivals []class
	of     func(our, rival entry) float64
	format func(float64) string
}

func speedup(our, rival entry) float64 { return our.median(rate) / rival.median(rate) }

var (
	everyPeer = []class{asShipped, autoPipelined, fastPolling, inJava}

	overShipped   = score{"Speed over the best peer as shipped", []class{asShipped}, speedup, times}
	overPipelined = score{"Speed over the best peer on AutoPipeline", []class{autoPipelined}, speedup, times}
	overEveryPeer = score{"Speed over the best of all peers", everyPeer, speedup, times}
	overHandOff   = score{"Speed as a share of the bare hand-off's", []class{noLock}, speedup, threeDecimals}
	overFlat      = score{"Speed as a share of our flat rate", []class{oursFlat}, speedup, threeDecimals}
	shorterP99    = score{"p99 wait below every peer's", everyPeer, func(our, rival entry) float64 {
		return rival.median(p99) / our.median(p99)
	}, times}
	ownFairness = score{fairness.title, nil, func(our, _ entry) float64 { return our.median(fairness) }, fairness.format}
)

var targets = []target{
	{distinctNames, loopback, overShipped, 2, 3},
	{distinctNames, loopback, overPipelined, 1.2, 2},
	{distinctNames, oneMillisecond, overShipped, 1.5, 2},
	{distinctNames, oneMillisecond, overPipelined, 1.2, 2},
	{nestedChains, loopback, overFlat, 0.22, 0.3},
	{nestedChains, oneMillisecond, overFlat, 0.22, 0.3},
	{oneName, loopback, overEveryPeer, 2, 0},
	{oneName, loopback, shorterP99, 15, 0},
	{oneName, loopback, ownFairness, 0.99, 0},
	{oneName, oneMillisecond, overEveryPeer, 6, 0},
	{oneName, oneMillisecond, shorterP99, 20, 0},
	{oneName, oneMillisecond, ownFairness, 0.99, 0},
	{oneClient, oneMillisecond, overEveryPeer, 20, 0},
	{oneClient, oneMillisecond, ownFairness, 0.99, 0},
	{manyClients, oneMillisecond, overShipped, 1.6, 0},
	{manyClients, oneMillisecond, overHandOff, 0, 0.9},
	{manyClients, oneMillisecond, ownFairness, 0.99, 0},
}

// judge returns the figure that a cell reached, and against whom. It reports false if the target is
// for another cell, or needs contenders that did not run.
func (t target) judge(c cell) (figure float64, rival entry, ok bool) {
	our, rivals := c.among(ours), c.among(t.score.rivals...)
	if c.workload != t.workload || c.route.network != t.network || len(our) == 0 {
		return 0, entry{}, false
	}
	if len(rivals) > 0 {
		rival = slices.MinFunc(rivals, func(a, b entry) int { return cmp.Compare(t.score.of(our[0], a), t.score.of(our[0], b)) })
	} else if len(t.score.rivals) > 0 {
		return 0, entry{}, false
	}
	return t.score.of(our[0], rival), rival, true
}

func (s score) verdict(figure, bar float64) string {
	switch {
	case bar == 0:
		return ""
	case figure >= bar:
		return s.format(bar) + ": met"
	default:
		return s.format(bar) + ": **missed**"
	}
}
