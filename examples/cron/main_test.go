package main

import (
	"context"
	"errors"
	"testing"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/exampletest"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/reentranttest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestOutput(t *testing.T) {
	exampletest.Prints(t, run, `
host a sends the invoices
host b skips this run
host c skips this run`)
}

func TestABusyLockInsideTheJobIsNotASkip(t *testing.T) {
	locks := reentranttest.New(t)
	locks.Busy("ledger")
	ran, err := runOnce(t.Context(), locks.Client, func(ctx context.Context) error {
		_, _, err := locks.TryLock(ctx, "ledger")
		return err
	})
	if !ran || !errors.Is(err, reentrant.ErrBusy) {
		t.Errorf("runOnce = %v, %v; want true and the job's ErrBusy", ran, err)
	}
}
