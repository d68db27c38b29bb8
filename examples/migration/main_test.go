package main

import (
	"context"
	"errors"
	"io"
	"log"
	"testing"

	"github.com/reentrant/reentrant/examples/internal/exampletest"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/reentranttest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestOutput(t *testing.T) {
	exampletest.Prints(t, run, `
applied "create orders"
the first replica is told to shut down during "add orders.total"
applied "add orders.total"
it has stopped, and 3 more start at once
applied "index orders.total"
all 3 are ready`)
}

func TestAReplicaInLineShutsDownWithoutMigrating(t *testing.T) {
	locks := reentranttest.New(t)
	locks.Busy("migration")
	db := &database{log: log.New(io.Discard, "", 0), onBegin: func(step string) { t.Errorf("began %q without the lock", step) }}
	ctx, shutDown := context.WithCancel(t.Context())
	result := exampletest.Queue(t, locks.Client, "migration", func() error { return migrate(ctx, locks.Client, db) })

	shutDown()
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Errorf("migrate = %v, want Canceled", err)
	}
}
