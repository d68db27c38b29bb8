// Exports runs at most three exports at a time, however many processes ask for them.
package main

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/example"
)

const maxExports = 3

// export waits its turn for a permit, and gives up with ErrBusy after a minute.
func export(ctx context.Context, locks *reentrant.Client, write func(context.Context) error) error {
	return locks.Do(ctx, "exports", write, reentrant.Limit(maxExports), reentrant.MaxWait(time.Minute))
}

func main() { example.Main(run) }

// run lets the exports finish in rounds, so that there are moments at which to count them.
func run(ctx context.Context, env example.Env) error {
	const rounds = 3
	env.Out.Printf("%d exports are asked for at once", rounds*maxExports)
	group, ctx := errgroup.WithContext(ctx)
	running := make(chan chan struct{}, rounds*maxExports) // closing an element finishes its export
	for range rounds * maxExports {
		group.Go(func() error {
			return export(ctx, env.Locks, func(ctx context.Context) error {
				finish := make(chan struct{})
				running <- finish
				select {
				case <-finish:
					return nil
				case <-ctx.Done():
					return context.Cause(ctx)
				}
			})
		})
	}
	group.Go(func() error {
		for round := range rounds {
			if err := finishRound(ctx, env, round+1, running); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

func finishRound(ctx context.Context, env example.Env, round int, running <-chan chan struct{}) error {
	for range maxExports {
		select {
		case finish := <-running:
			defer close(finish)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	state, err := env.Locks.Inspect(ctx, "exports")
	if err == nil {
		env.Out.Printf("round %d: %d are running", round, len(state.Holders))
	}
	return err
}
