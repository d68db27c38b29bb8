package main

import (
	"context"
	"errors"
	"io"
	"log"
	"slices"
	"testing"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/exampletest"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/reentranttest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestOutput(t *testing.T) {
	exampletest.Prints(t, run, `
leading, term 1
the observer finds the leader at 10.0.0.7:8080
an operator forces the lock
no longer the leader; standing again
leading, term 2
the observer finds the leader at 10.0.0.7:8080
shutting down`)
}

func TestAStandbyTakesOverAndLeadsUntilClosed(t *testing.T) {
	locks := reentranttest.New(t)
	resign := locks.Busy("leader")
	result := exampletest.Queue(t, locks.Client, "leader", func() error {
		return campaign(t.Context(), locks.Client, "standby", log.New(io.Discard, "", 0), func(ctx context.Context) error {
			<-ctx.Done()
			return context.Cause(ctx)
		})
	})

	resign()
	locks.AwaitHeld("leader")
	if err := locks.Close(); err != nil {
		t.Fatal(err)
	}
	if err := <-result; !errors.Is(err, reentrant.ErrClosed) {
		t.Errorf("campaign = %v, want ErrClosed", err)
	}
}

func TestTheObserverFollowsTheLeaderUntilClosed(t *testing.T) {
	locks := reentranttest.New(t)
	resign := locks.Busy("leader", reentrant.Label("first"))
	var seen []string
	err := observe(t.Context(), locks.Client, func(address string) {
		switch seen = append(seen, address); len(seen) {
		case 1:
			resign()
		case 2:
			locks.Busy("leader", reentrant.Label("second"))
		default:
			_ = locks.Close()
		}
	})
	if want := []string{"first", "", "second"}; !slices.Equal(seen, want) || !errors.Is(err, reentrant.ErrClosed) {
		t.Errorf("saw %q and ended with %v; want %q and ErrClosed", seen, err, want)
	}
}
