// Migration has several replicas start at once. Each step runs once, even though a replica is shut
// down half-way.
package main

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/example"
)

var steps = []string{"create orders", "add orders.total", "index orders.total"}

// migrate applies the steps that nobody has applied yet. When ctx ends it finishes the step in
// hand and leaves the rest to the next replica.
func migrate(ctx context.Context, locks *reentrant.Client, db *database) (err error) {
	lockCtx, hold, err := locks.Lock(ctx, "migration")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, hold.Unlock()) }()

	for _, step := range steps {
		if lockCtx.Err() != nil {
			return context.Cause(lockCtx)
		}
		// A lock means one at a time, not once: check the done marker, under the lock.
		if db.isDone(step) {
			continue
		}
		// hold.Context ends if the lock is lost, but not on shutdown.
		if err := db.applyAndMarkDone(hold.Context(), step); err != nil {
			return err
		}
	}
	return nil
}

func main() { example.Main(run) }

func run(ctx context.Context, env example.Env) error {
	firstCtx, shutDownFirst := context.WithCancel(ctx)
	defer shutDownFirst()
	db := &database{log: env.Out, onBegin: func(step string) {
		if step == steps[1] {
			env.Out.Printf("the first replica is told to shut down during %q", step)
			shutDownFirst()
		}
	}}
	if err := migrate(firstCtx, env.Locks, db); !errors.Is(err, context.Canceled) {
		return fmt.Errorf("the first replica: %w", err)
	}

	env.Out.Print("it has stopped, and 3 more start at once")
	var replicas errgroup.Group
	for range 3 {
		replicas.Go(func() error { return migrate(ctx, env.Locks, db) })
	}
	if err := replicas.Wait(); err != nil {
		return err
	}
	env.Out.Print("all 3 are ready")
	return nil
}
