// Leader keeps one replica in charge, and has it stand again after it loses the lock. An observer
// learns the leader's address from the lock.
package main

import (
	"context"
	"errors"
	"log"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/example"
)

const (
	lease = 3 * time.Second // how long a dead leader leaves the post empty
	pause = time.Second     // keeps an outage or a failing lead from spinning
)

// campaign calls lead whenever this replica has the lock, until ctx ends or the client is closed.
func campaign(ctx context.Context, locks *reentrant.Client, address string, out *log.Logger, lead func(context.Context) error) error {
	for {
		// Each term starts from ctx: the ctx of a lost hold stays lost.
		err := locks.Do(ctx, "leader", lead, reentrant.Lease(lease), reentrant.Label(address))
		switch {
		case errors.Is(err, reentrant.ErrClosed):
			return err
		case errors.Is(err, reentrant.ErrLost):
			out.Print("no longer the leader; standing again")
		case err != nil && ctx.Err() == nil:
			out.Printf("standing again after: %v", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

func main() { example.Main(run) }

func run(ctx context.Context, env example.Env) error {
	// A real replica campaigns until it is stopped, through any outage. This one must come to an end.
	if err := env.Redis.Ping(ctx).Err(); err != nil {
		return err
	}
	replicaCtx, shutDown := context.WithCancel(ctx)
	defer shutDown()

	addresses := make(chan string)
	var observer errgroup.Group
	observer.Go(func() error {
		defer shutDown()
		return observe(replicaCtx, env.Locks, func(address string) {
			if address != "" {
				select {
				case addresses <- address:
				case <-replicaCtx.Done():
				}
			}
		})
	})

	var term int
	err := campaign(replicaCtx, env.Locks, "10.0.0.7:8080", env.Out, func(termCtx context.Context) error {
		term++
		env.Out.Printf("leading, term %d", term)
		select {
		case address := <-addresses:
			env.Out.Printf("the observer finds the leader at %s", address)
		case <-termCtx.Done():
			return nil
		}
		if term == 1 {
			env.Out.Print("an operator forces the lock")
			if err := env.Locks.ForceUnlock(ctx, "leader"); err != nil {
				return err
			}
		} else {
			env.Out.Print("shutting down")
			shutDown()
		}
		<-termCtx.Done()
		return nil
	})
	shutDown()
	return errors.Join(err, observer.Wait())
}
