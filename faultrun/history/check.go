package history

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/anishathalye/porcupine"
)

// windowSize bounds a search, whose memory grows with the square of the history's length.
const windowSize = 500

// A Breach is a way to break the lock's promises.
type Breach string

// The breaches.
const (
	Conflict   Breach = "holders conflict"
	FenceOrder Breach = "a fence does not rise"
	BadReentry Breach = "a re-entry has the wrong fence or count"
	NotTold    Breach = "a holder was not told of its loss"
	CutOff     Breach = "the minority of a partition granted a lock"
	NoCycle    Breach = "ErrDeadlock came with no cycle, or too soon"
	TwoVictims Breach = "one deadlock had two victims"
	LostUpdate Breach = "a fenced counter lost an update"
	Undecided  Breach = "the search for an order timed out"
)

// A Violation is a breach and the evidence for it.
type Violation struct {
	Breach   Breach
	Name     string
	Evidence string
}

// Violate returns a Violation that the attempts are the evidence for.
func Violate(breach Breach, attempts ...Attempt) Violation {
	var evidence strings.Builder
	for _, a := range attempts {
		fmt.Fprintf(&evidence, "\n\t%v", a)
	}
	return Violation{breach, attempts[0].Name, evidence.String()}
}

func (v Violation) String() string { return fmt.Sprintf("%s on %s: %s", v.Breach, v.Name, v.Evidence) }

// Check returns the violations in a history, which it may reorder.
func Check(attempts []Attempt) []Violation {
	slices.SortFunc(attempts, byGrant)
	holdsByName, violations := foldLevels(attempts)
	for _, holds := range holdsByName {
		violations = append(violations, checkOrder(holds)...)
	}
	return append(violations, checkDeadlocks(attempts, holdsByName)...)
}

// foldLevels checks the re-entries, and returns the outermost holds, each live for as long as any of
// its levels, in whatever process. Both attempts and the result are in the order of their grants.
func foldLevels(attempts []Attempt) (holdsByName map[string][]Attempt, violations []Violation) {
	type level struct {
		*Attempt
		outermost *Attempt
		lastChild Attempt
	}
	levels := map[ID]*level{}
	var holds []*Attempt
	for _, a := range attempts {
		if a.Granted == 0 {
			continue
		}
		if a.Parent == 0 {
			levels[a.ID], holds = &level{Attempt: &a, outermost: &a}, append(holds, &a)
			continue
		}
		parent := levels[a.Parent]
		levels[a.ID] = &level{Attempt: &a, outermost: parent.outermost}
		parent.outermost.LastLive = max(parent.outermost.LastLive, a.LastLive)

		// A callee's count depends on whether its caller and the callees before it have left.
		takesTurns, counted := a.Limit != Shared, a.Lane != Callee
		switch {
		case takesTurns && a.Granted <= parent.lastChild.LastLive:
			violations = append(violations, Violate(Conflict, parent.lastChild, a))
		case a.Fence != parent.Fence, takesTurns && counted && a.Count != parent.Count+1:
			violations = append(violations, Violate(BadReentry, *parent.Attempt, a))
		}
		parent.lastChild = a
	}
	holdsByName = map[string][]Attempt{}
	for _, h := range holds {
		holdsByName[h.Name] = append(holdsByName[h.Name], *h)
	}
	return holdsByName, violations
}

// checkOrder returns at most one violation for each window.
func checkOrder(holds []Attempt) (violations []Violation) {
	for window := range windows(holds) {
		switch linearize(window) {
		case porcupine.Ok:
		case porcupine.Unknown:
			violations = append(violations, Violate(Undecided, window[0], window[len(window)-1]))
		case porcupine.Illegal:
			culprits, breach := shrink(window), Conflict
			if slices.ContainsFunc(culprits, func(h Attempt) bool { return h.LastLive < culprits[len(culprits)-1].Granted }) {
				breach = FenceOrder // they were never inside together
			}
			violations = append(violations, Violate(breach, culprits...))
		}
	}
	return violations
}

// windows cuts a name's holds into pieces that can be checked alone. Each piece also has the earlier
// holds that reach into it, and of those that do not, the one with the highest fence.
func windows(holds []Attempt) iter.Seq[[]Attempt] {
	return func(yield func([]Attempt) bool) {
		for from := 0; from < len(holds); from += windowSize {
			piece := holds[from:min(from+windowSize, len(holds))]
			begin := slices.MinFunc(piece, func(a, b Attempt) int { return cmp.Compare(a.Asked, b.Asked) }).Asked
			var highest, reaching []Attempt
			for i, h := range holds[:from] {
				switch {
				case h.LastLive >= begin:
					reaching = append(reaching, h)
				case highest == nil || h.Fence > highest[0].Fence:
					highest = holds[i : i+1]
				}
			}
			if !yield(slices.Concat(highest, reaching, piece)) {
				return
			}
		}
	}
}

// shrink returns holds that have no legal order, but would without any one of them.
func shrink(holds []Attempt) []Attempt {
	for size := len(holds) / 2; size > 0; size /= 2 {
		for from := 0; from < len(holds); {
			rest := slices.Concat(holds[:from], holds[min(from+size, len(holds)):])
			if linearize(rest) == porcupine.Illegal {
				holds = rest
			} else {
				from += size
			}
		}
	}
	return holds
}
