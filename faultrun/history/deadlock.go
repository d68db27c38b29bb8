package history

import (
	"math"
	"slices"
	"time"
)

// earliestDeadlock is how long a wait must last before it may be given up as a deadlock.
const earliestDeadlock = time.Second

// A nestedWait is an attempt at one name under an exclusive hold of another.
type nestedWait struct {
	Attempt
	held  string
	until Time // it had ended by then, or no longer had the other name
}

// closesCycle reports whether w and other, at some moment, each waited for what the other held.
func (w nestedWait) closesCycle(other nestedWait) bool {
	return w.Name == other.held && other.Name == w.held && w.Asked < other.until && other.Asked < w.until
}

// checkDeadlocks requires a cycle for each ErrDeadlock, and only one victim for each cycle. The workers
// nest only two names, so a cycle has two waits.
func checkDeadlocks(attempts []Attempt, holdsByName map[string][]Attempt) (violations []Violation) {
	waits := nestedWaits(attempts, holdsByName)
	partnersOf := func(w nestedWait) (partners []nestedWait) {
		for _, other := range waits {
			if w.closesCycle(other) {
				partners = append(partners, other)
			}
		}
		return partners
	}
	for _, a := range attempts {
		if a.Outcome != Deadlocked {
			continue
		}
		var partners []nestedWait
		if i := slices.IndexFunc(waits, func(w nestedWait) bool { return w.ID == a.ID }); i >= 0 {
			partners = partnersOf(waits[i])
		}
		switch {
		case len(partners) == 0, a.Ended-a.Asked < earliestDeadlock:
			violations = append(violations, Violate(NoCycle, a))
		case len(partners) == 1 && partners[0].Outcome == Deadlocked && len(partnersOf(partners[0])) == 1:
			violations = append(violations, Violate(TwoVictims, a, partners[0].Attempt))
		}
	}
	return violations
}

func nestedWaits(attempts []Attempt, holdsByName map[string][]Attempt) (waits []nestedWait) {
	byOuter := map[ID]Attempt{}
	for _, a := range attempts {
		if a.Within != 0 {
			byOuter[a.Within] = a
		}
	}
	for name, holds := range holdsByName {
		for i := range holds {
			a, found := byOuter[holds[i].ID]
			if !found {
				continue
			}
			w := nestedWait{a, name, math.MaxInt64}
			if a.Granted != 0 {
				w.until = a.Granted
			} else if a.Ended != 0 {
				w.until = a.Ended
			}
			if i+1 < len(holds) { // a wait whose process was killed has no end of its own
				w.until = min(w.until, holds[i+1].Granted)
			}
			waits = append(waits, w)
		}
	}
	return waits
}
