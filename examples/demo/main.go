// Demo shows a lock nesting, outliving its lease, being lost, and ending a deadlock.
package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/example"
)

const lease = 2 * time.Second

func main() { example.Main(run) }

func run(ctx context.Context, env example.Env) error {
	for _, scene := range []example.Program{nest, outliveLease, loseLock, findDeadlock} {
		if err := scene(ctx, env); err != nil {
			return err
		}
	}
	return nil
}

func nest(ctx context.Context, env example.Env) error {
	const name = "order:42"
	env.Out.Print("\n1. Each function in a call chain takes the same lock.")
	if err := callChain(ctx, env, name, 1, "handler", "service", "repository"); err != nil {
		return err
	}
	keys, err := env.Redis.Exists(ctx, example.Prefix+name).Result()
	if err != nil {
		return err
	}
	env.Out.Printf("   %-28s keys in Redis:  %d", "all have unlocked", keys)
	return nil
}

// callChain plays functions that each lock name and call the next.
func callChain(ctx context.Context, env example.Env, name string, depth int, functions ...string) error {
	return env.Locks.Do(ctx, name, func(ctx context.Context) error {
		showCount := func(event string) error {
			owner, _ := reentrant.OwnerFrom(ctx)
			count, err := env.Redis.HGet(ctx, example.Prefix+name, string(owner)).Result()
			if err == nil {
				env.Out.Printf("   %-28s count in Redis: %s", strings.Repeat("  ", depth-1)+event, count)
			}
			return err
		}
		if err := showCount(functions[0] + " locks"); err != nil || len(functions) == 1 {
			return err
		}
		if err := callChain(ctx, env, name, depth+1, functions[1:]...); err != nil {
			return err
		}
		return showCount("back in " + functions[0])
	})
}

func outliveLease(ctx context.Context, env example.Env) error {
	const name, seconds = "report", 3
	env.Out.Printf("\n2. A %ds task runs under a %v lease, which the watchdog renews.", seconds, lease)

	// The rival is a stranger because it uses this ctx, which does not carry the task's hold.
	rivalTries := func(when string) error {
		err := env.Locks.Do(ctx, name, func(context.Context) error {
			env.Out.Printf("   %s: a rival gets the lock", when)
			return nil
		}, reentrant.MaxWait(0))
		if errors.Is(err, reentrant.ErrBusy) {
			env.Out.Printf("   %s: a rival is kept out", when)
			return nil
		}
		return err
	}

	err := env.Locks.Do(ctx, name, func(ctx context.Context) error {
		for second := 1; second <= seconds; second++ {
			if err := example.Work(ctx, time.Second); err != nil {
				return err
			}
			if err := rivalTries(fmt.Sprintf("after %ds", second)); err != nil {
				return err
			}
		}
		return nil
	}, reentrant.Lease(lease))
	if err != nil {
		return err
	}
	return rivalTries("task done")
}

func loseLock(ctx context.Context, env example.Env) error {
	const name = "import"
	env.Out.Print("\n3. A lock is lost, and the work under it stops.")
	err := env.Locks.Do(ctx, name, func(ctx context.Context) error {
		env.Out.Print("   an hour of work begins")
		if err := env.Redis.Del(ctx, example.Prefix+name).Err(); err != nil && ctx.Err() == nil {
			return err
		}
		env.Out.Print("   somebody deletes the key in Redis")
		env.Out.Printf("   the work stops: %v", example.Work(ctx, time.Hour))
		return nil
	}, reentrant.Lease(lease))
	if !errors.Is(err, reentrant.ErrLost) {
		return err
	}
	env.Out.Print("   Do returns ErrLost")
	return nil
}

func findDeadlock(ctx context.Context, env example.Env) error {
	env.Out.Print("\n4. Two tasks take two locks in opposite orders, and the deadlock is found.")
	aliceCtx, alice, err := env.Locks.Lock(ctx, "alice")
	if err != nil {
		return err
	}
	bobCtx, bob, err := env.Locks.Lock(ctx, "bob")
	if err != nil {
		return errors.Join(err, alice.Unlock())
	}
	env.Out.Print("   one task holds alice and waits for bob")
	env.Out.Print("   the other holds bob and waits for alice")

	// Each ctx carries its task's first hold, which is how the library sees the cycle.
	task := func(ctx context.Context, first *reentrant.Hold, second string) (err error) {
		defer func() { err = errors.Join(err, first.Unlock()) }()
		err = env.Locks.Do(ctx, second, func(context.Context) error {
			env.Out.Print("   the other gets its second lock, and finishes")
			return nil
		})
		if errors.Is(err, reentrant.ErrDeadlock) {
			env.Out.Print("   one of them gets ErrDeadlock, and unlocks")
			return nil
		}
		return err
	}
	var tasks errgroup.Group
	tasks.Go(func() error { return task(aliceCtx, alice, "bob") })
	tasks.Go(func() error { return task(bobCtx, bob, "alice") })
	return tasks.Wait()
}
