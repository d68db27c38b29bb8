package reentrant_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
)

// exampleRedis stands in for redis.NewClient with the address of your server.
func exampleRedis() (rdb *redis.Client, stop func()) {
	server := miniredis.NewMiniRedis()
	if err := server.Start(); err != nil {
		panic(err)
	}
	rdb = redis.NewClient(&redis.Options{Addr: server.Addr()})
	return rdb, func() {
		_ = rdb.Close()
		server.Close()
	}
}

// exampleLocks stands in for reentrant.New on your Redis client.
func exampleLocks() (ctx context.Context, locks *reentrant.Client, stop func()) {
	rdb, stopRedis := exampleRedis()
	locks, err := reentrant.New(rdb)
	if err != nil {
		panic(err)
	}
	return context.Background(), locks, func() {
		_ = locks.Close()
		stopRedis()
	}
}

func chargeOrder(ctx context.Context, rdb *redis.Client) error {
	locks, err := reentrant.New(rdb) // a standalone, Sentinel or Cluster client of go-redis
	if err != nil {
		return err
	}
	defer locks.Close()

	return locks.Do(ctx, "order:42", func(ctx context.Context) error {
		// The lock is renewed while this runs, and ctx ends if it is lost.
		return locks.Do(ctx, "order:42", charge) // the same ctx re-enters
	})
}

func charge(ctx context.Context) error {
	fmt.Println("charged")
	return ctx.Err()
}

func Example() {
	rdb, stop := exampleRedis()
	defer stop()
	fmt.Println(chargeOrder(context.Background(), rdb))
	// Output:
	// charged
	// <nil>
}

func ExampleClient_Lock() {
	ctx, locks, stop := exampleLocks()
	defer stop()

	lockCtx, hold, err := locks.Lock(ctx, "report", reentrant.MaxWait(5*time.Second))
	if err != nil {
		fmt.Println(err)
		return
	}
	_, inner, _ := locks.Lock(lockCtx, "report") // lockCtx re-enters
	_, _, err = locks.TryLock(ctx, "report")     // ctx is a stranger
	fmt.Println(inner.Count(), errors.Is(err, reentrant.ErrBusy))
	fmt.Println(inner.Unlock(), hold.Unlock())
	// Output:
	// 2 true
	// <nil> <nil>
}

// Goroutines that share a hold take turns, so this counter needs no mutex.
func ExampleClient_Do_workers() {
	ctx, locks, stop := exampleLocks()
	defer stop()

	total := 0
	err := locks.Do(ctx, "ledger", func(ctx context.Context) error {
		workers, ctx := errgroup.WithContext(ctx)
		for range 10 {
			workers.Go(func() error {
				return locks.Do(ctx, "ledger", func(context.Context) error {
					total++
					return nil
				})
			})
		}
		return workers.Wait()
	})
	fmt.Println(total, err)
	// Output: 10 <nil>
}

func ExampleClient_DoAll() {
	ctx, locks, stop := exampleLocks()
	defer stop()

	err := locks.DoAll(ctx, []string{"account:7", "account:3"}, func(ctx context.Context) error {
		_, from := locks.Held(ctx, "account:7")
		_, to := locks.Held(ctx, "account:3")
		fmt.Println(from, to)
		return nil
	})
	fmt.Println(err)
	// Output:
	// true true
	// <nil>
}

func ExampleLimit() {
	ctx, locks, stop := exampleLocks()
	defer stop()

	for range 3 {
		_, _, err := locks.TryLock(ctx, "exports", reentrant.Limit(2))
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// <nil>
	// reentrant: lock "exports": lock is busy
}

func ExampleWithOwner() {
	ctx, locks, stop := exampleLocks()
	defer stop()

	ctx = reentrant.WithOwner(ctx, "request-7")
	_, _, _ = locks.Lock(ctx, "order:42")
	_, _, _ = locks.Lock(ctx, "order:42") // here or in any other process
	state, _ := locks.Inspect(ctx, "order:42")
	fmt.Println(state.Holders[0].Owner, state.Holders[0].Count)
	fmt.Println(locks.Unlock(ctx, "order:42"), locks.Unlock(ctx, "order:42"))
	// Output:
	// request-7 2
	// <nil> <nil>
}

func ExampleError() {
	ctx, locks, stop := exampleLocks()
	defer stop()
	_, _, _ = locks.Lock(ctx, "stock")

	err := locks.Do(ctx, "order:42", func(ctx context.Context) error {
		return locks.Do(ctx, "stock", charge, reentrant.MaxWait(0))
	})
	if lockErr, ok := errors.AsType[*reentrant.Error](err); ok && errors.Is(lockErr, reentrant.ErrBusy) {
		fmt.Println("busy:", lockErr.Name)
	}
	// Output: busy: stock
}
