package main

import (
	"context"
	"errors"
	"testing"

	"github.com/go-co-op/gocron/v2"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/exampletest"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/reentranttest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestOutput(t *testing.T) {
	exampletest.Prints(t, run, `
one host sends the report
all 3 schedulers have fired`)
}

func TestTheJobAndTheSchedulerHearOfALoss(t *testing.T) {
	locks := reentranttest.New(t)
	var heard error
	err := fireOnce(t.Context(), lockedTask(locks.Client, "job", func(ctx context.Context) error {
		locks.Lose("job")
		heard = context.Cause(ctx)
		return nil
	}))
	if !errors.Is(heard, reentrant.ErrLost) || !errors.Is(err, reentrant.ErrLost) {
		t.Errorf("the job heard %v and the scheduler %v; want ErrLost for both", heard, err)
	}
}

// deafLocker is the obvious adapter, which the recipe warns against.
type deafLocker struct{ locks *reentrant.Client }

type deafLock struct{ hold *reentrant.Hold }

func (l deafLocker) Lock(ctx context.Context, _ string) (gocron.Lock, error) {
	_, hold, err := l.locks.TryLock(ctx, "job")
	return deafLock{hold}, err
}

func (l deafLock) Unlock(context.Context) error { return l.hold.Unlock() }

func TestUnderALockerNobodyHearsOfALoss(t *testing.T) {
	locks := reentranttest.New(t)
	task := gocron.NewTask(func(ctx context.Context) error {
		locks.Lose("job")
		return ctx.Err()
	})
	if err := fireOnce(t.Context(), task, gocron.WithDistributedLocker(deafLocker{locks.Client})); err != nil {
		t.Errorf("got %v; if gocron now passes a loss on, the recipe is out of date", err)
	}
}
