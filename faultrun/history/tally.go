package history

import (
	"cmp"
	"slices"
)

// A Tally counts what histories have in them, so that no check can pass for want of cases.
type Tally struct {
	Grants, Losses int
	HandOffs       int // a hold that follows one of its own process, with the next fence
	MixedLimits    int // a permit beside one with another limit
	Downgrades     int
	JoinedReaders  int // a reader beside a downgraded hold
	Callees        int // a re-entry by token
	StaleTokens    int // a token that got ErrLost
	Deadlocks      int
}

// Add counts a history, which it may reorder.
func (t *Tally) Add(attempts []Attempt) {
	slices.SortFunc(attempts, byGrant)
	previous := map[string]*Attempt{}
	for i := range attempts {
		a := &attempts[i]
		count(&t.Grants, a.Granted != 0)
		count(&t.Losses, a.Outcome == Lost)
		count(&t.Downgrades, a.Downgraded != 0)
		count(&t.Callees, a.Lane == Callee && a.Granted != 0)
		count(&t.StaleTokens, a.Lane == Callee && a.Outcome == Stale)
		count(&t.Deadlocks, a.Outcome == Deadlocked)
		if a.Granted == 0 || a.Parent != 0 {
			continue
		}
		if p := previous[a.Name]; p != nil {
			beside := a.Granted <= p.LastLive
			count(&t.HandOffs, p.Limit == Exclusive && p.Worker == a.Worker && p.Fence+1 == a.Fence)
			count(&t.JoinedReaders, beside && p.Downgraded != 0)
			count(&t.MixedLimits, beside && p.Downgraded == 0 && p.Limit != a.Limit)
		}
		previous[a.Name] = a
	}
}

// Complete reports whether each of the workers' actions has been seen to work.
func (t *Tally) Complete() bool {
	return min(t.HandOffs, t.MixedLimits, t.JoinedReaders, t.Callees, t.StaleTokens, t.Deadlocks) > 0
}

func count(n *int, seen bool) {
	if seen {
		*n++
	}
}

func byGrant(a, b Attempt) int {
	return cmp.Or(cmp.Compare(a.Granted, b.Granted), cmp.Compare(a.ID, b.ID))
}
