package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/reentrant/reentrant/internal/redistest"
)

func fake(g guard) contender {
	return contender{connect: func([]string) (client, error) { return client{g, func() error { return nil }}, nil }}
}

func TestALockThatDoesNotExcludeFailsTheRound(t *testing.T) {
	open := fake(func(_ context.Context, _ string, section func()) error { section(); return nil })
	pair := workload{clients: 1, goroutines: 2, shared: 1, hold: time.Millisecond}
	if _, err := measure(t.Context(), open, pair, nil, timing{length: redistest.Patience}); !errors.Is(err, errNotExclusive) {
		t.Fatalf("got %v, want %v", err, errNotExclusive)
	}
}

func TestTimeoutsAreCountedAndTheWaitGoesOn(t *testing.T) {
	r := &round{workload: loneCaller, began: time.Now(), names: loneCaller.names()}
	calls := 0
	givesUpTwice := func(context.Context, string, func()) error {
		calls++
		r.over.Store(calls == 3)
		return errTimedOut
	}
	var waits []span
	check(t, r.call(t.Context(), givesUpTwice, loneCaller.chooser(0), &waits))
	if r.timeouts.Load() != 2 || len(waits) != 1 || waits[0].to != never {
		t.Fatalf("got %d timeouts and the waits %v, want 2 and one unfinished wait", r.timeouts.Load(), waits)
	}
}

func TestTheSmallClientHasOneGoroutine(t *testing.T) {
	w := beside(64, false)
	var sizes [2]int
	for goroutine := range w.goroutines {
		sizes[w.clientOf(goroutine)]++
	}
	if sizes != [2]int{64, 1} || w.clientOf(w.goroutines-1) != 1 {
		t.Fatalf("got clients of %v, want 64 and then the last goroutine alone", sizes)
	}
}

func TestOtherErrorsFailTheRound(t *testing.T) {
	broken := errors.New("broken")
	failing := fake(func(context.Context, string, func()) error { return broken })
	if _, err := measure(t.Context(), failing, loneCaller, nil, timing{length: redistest.Patience}); !errors.Is(err, broken) {
		t.Fatalf("got %v, want %v", err, broken)
	}
}
