//go:build linux

package worker

import (
	"context"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/faultrun/history"
)

const (
	tangleLease = 3 * time.Second
	// tangleGap is how long the first name is held alone, so that a rival can get the second.
	tangleGap = 150 * time.Millisecond
	// longStay makes a rival's wait long enough to be searched, though it is in no cycle.
	longStay = 2500 * time.Millisecond
)

// tangle takes two names in the given order. Another process takes them in the other.
func (l lane) tangle(working context.Context, first, second string) history.Outcome {
	lease := reentrant.Lease(tangleLease)
	outer := l.newSection(history.Exclusive, tangleLease, first)
	return outer.run(context.Background(), l.viaDo(first, lease), func(*section) {
		if l.random.IntN(10) == 0 {
			outer.stayFor(working, longStay)
			return
		}
		outer.stayFor(working, tangleGap)
		inner := l.newSection(history.Exclusive, tangleLease, second)
		// The wait is reported first, because it may close a cycle and then be killed.
		inner.report(func(a *history.Attempt) { a.Within, a.Asked = outer.attempts[0].ID, history.Now() })
		inner.run(outer.ctx, l.viaDo(second, lease), func(*section) {})
	})
}
