package journal

import (
	"errors"
	"fmt"

	"github.com/reentrant/reentrant"
)

// What Check can find.
var (
	ErrOverlap = errors.New("holders overlap")
	ErrFence   = errors.New("a fence did not rise")
)

// Check returns the first event that breaks a lock's rules, as an error.
func Check(events []Event) error {
	locks := map[string]*lock{}
	for i, e := range events {
		if locks[e.Name] == nil {
			locks[e.Name] = &lock{inside: map[Caller]Event{}, asked: map[Caller]int{}}
		}
		if err := locks[e.Name].apply(e); err != nil {
			return fmt.Errorf("line %d, %+v: %w", i+1, e, err)
		}
	}
	return nil
}

// A lock is what the journal has said of one name so far.
type lock struct {
	inside  map[Caller]Event
	entered []Event
	asked   map[Caller]int // the length of entered when the caller asked
}

func (l *lock) apply(e Event) error {
	switch e.Step {
	case Ask:
		l.asked[e.Caller] = len(l.entered)
	case Enter:
		return l.enter(e)
	case Leave:
		delete(l.inside, e.Caller)
	}
	return nil
}

func (l *lock) enter(e Event) error {
	for _, other := range l.inside {
		if !coexist(e, other) || e.Mode == reentrant.ModeLimited && len(l.inside) >= e.Limit {
			return fmt.Errorf("%w: %d inside, such as %+v", ErrOverlap, len(l.inside), other)
		}
	}
	for i, earlier := range l.entered {
		// Holders that are let in together may write their lines in any order.
		anyOrder := coexist(e, earlier) && i >= l.asked[e.Caller]
		if e.Fence == earlier.Fence || e.Fence < earlier.Fence && !anyOrder {
			return fmt.Errorf("%w: it follows %+v", ErrFence, earlier)
		}
	}
	l.inside[e.Caller] = e
	l.entered = append(l.entered, e)
	return nil
}

func coexist(a, b Event) bool { return a.Mode == b.Mode && a.Mode != reentrant.ModeExclusive }
