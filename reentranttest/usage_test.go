package reentranttest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/reentranttest"
)

// These are the tests that docs/testing.md shows.

// checkout is the code under test.
func checkout(ctx context.Context, locks *reentrant.Client, charge func(context.Context) error) error {
	return locks.Do(ctx, "order:42", charge, reentrant.MaxWait(0))
}

func TestCheckoutWhileBusy(t *testing.T) {
	locks := reentranttest.New(t)
	charge := func(context.Context) error { return nil }

	free := locks.Busy("order:42")
	if err := checkout(t.Context(), locks.Client, charge); !errors.Is(err, reentrant.ErrBusy) {
		t.Errorf("got %v, want ErrBusy", err)
	}
	free()
	if err := checkout(t.Context(), locks.Client, charge); err != nil {
		t.Error(err)
	}
}

func TestCheckoutLosesTheLock(t *testing.T) {
	locks := reentranttest.New(t)
	charge := func(ctx context.Context) error {
		locks.Lose("order:42")
		return ctx.Err()
	}

	if err := checkout(t.Context(), locks.Client, charge); !errors.Is(err, reentrant.ErrLost) {
		t.Errorf("got %v, want ErrLost", err)
	}
}

// worker is the code under test: it keeps its ctx to itself.
func worker(ctx context.Context, locks *reentrant.Client) error {
	return locks.Do(ctx, "worker", func(ctx context.Context) error {
		<-ctx.Done()
		return nil
	})
}

func TestWorkerStopsOnLoss(t *testing.T) {
	locks := reentranttest.New(t)
	stopped := make(chan error)
	go func() { stopped <- worker(t.Context(), locks.Client) }()

	locks.AwaitHeld("worker")
	locks.Lose("worker")
	if err := <-stopped; !errors.Is(err, reentrant.ErrLost) {
		t.Errorf("got %v, want ErrLost", err)
	}
}

func TestCheckoutForACaller(t *testing.T) {
	locks := reentranttest.New(t)
	charge := func(context.Context) error { return nil }
	callerCtx, _, _ := locks.Lock(t.Context(), "order:42")
	token, _ := locks.Token(callerCtx)
	ctx, err := locks.WithToken(t.Context(), token)
	if err != nil {
		t.Fatal(err)
	}

	if err := checkout(ctx, locks.Client, charge); err != nil {
		t.Error(err)
	}
	locks.Lose("order:42")
	if err := checkout(ctx, locks.Client, charge); !errors.Is(err, reentrant.ErrLost) {
		t.Errorf("got %v, want ErrLost", err)
	}
}
