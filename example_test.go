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

func ExampleClient_LockAll() {
	ctx, locks, stop := exampleLocks()
	defer stop()

	lockCtx, unlock, err := locks.LockAll(ctx, []string{"account:7", "account:3"})
	if err != nil {
		fmt.Println(err)
		return
	}
	_, held := locks.Held(lockCtx, "account:3")
	fmt.Println(held, unlock())
	// Output: true <nil>
}

func ExampleClient_Token() {
	ctx, locks, stop := exampleLocks()
	defer stop()

	// The callee is usually in another process, and gets the token in a header.
	callee := func(token string) error {
		ctx, err := locks.WithToken(context.Background(), token)
		if err != nil {
			return err
		}
		return locks.Do(ctx, "order:42", charge)
	}

	var token string
	err := locks.Do(ctx, "order:42", func(ctx context.Context) (err error) {
		if token, err = locks.Token(ctx); err != nil {
			return err
		}
		return callee(token)
	})
	fmt.Println(err)
	fmt.Println("a late call is refused:", errors.Is(callee(token), reentrant.ErrLost))
	// Output:
	// charged
	// <nil>
	// a late call is refused: true
}

func ExampleClient_WithToken() {
	ctx, locks, stop := exampleLocks()
	defer stop()
	lockCtx, caller, _ := locks.Lock(ctx, "order:42")
	token, _ := locks.Token(lockCtx)

	tokenCtx, err := locks.WithToken(context.Background(), token)
	if err != nil {
		fmt.Println(err)
		return
	}
	_, callee, _ := locks.Lock(tokenCtx, "order:42")
	fmt.Println("same fence:", callee.Fence() == caller.Fence())
	_, _, err = locks.TryLock(tokenCtx, "order:42")
	fmt.Println("a second callee must wait:", errors.Is(err, reentrant.ErrBusy))
	// Output:
	// same fence: true
	// a second callee must wait: true
}

func ExampleClient_Watch() {
	ctx, locks, stop := exampleLocks()
	defer stop()
	_, leader, _ := locks.Lock(ctx, "leader", reentrant.Label("10.0.0.7:8080"))

	for state, err := range locks.Watch(ctx, "leader") {
		if err != nil || len(state.Holders) == 0 {
			fmt.Println("no leader:", err)
			break
		}
		fmt.Println("the leader is at", state.Holders[0].Label)
		_ = leader.Unlock()
	}
	// Output:
	// the leader is at 10.0.0.7:8080
	// no leader: <nil>
}

func ExampleHold_Downgrade() {
	ctx, locks, stop := exampleLocks()
	defer stop()

	_, hold, _ := locks.Lock(ctx, "prices")
	// Write the prices. Then go on reading them, with no writer in between.
	if err := hold.Downgrade(); err != nil {
		fmt.Println(err)
		return
	}
	_, _, err := locks.TryLock(ctx, "prices", reentrant.Shared())
	fmt.Println("a reader:", err)
	_, _, err = locks.TryLock(ctx, "prices")
	fmt.Println("a writer:", err)
	// Output:
	// a reader: <nil>
	// a writer: reentrant: lock "prices": lock is busy
}

// While a deploy changes the limit, the lowest among the holders applies.
func ExampleLimit_resize() {
	ctx, locks, stop := exampleLocks()
	defer stop()
	_, old, _ := locks.Lock(ctx, "exports", reentrant.Limit(3))

	startFiveJobs := func() (admitted int) {
		for range 5 {
			if _, _, err := locks.TryLock(ctx, "exports", reentrant.Limit(5)); err == nil {
				admitted++
			}
		}
		return admitted
	}
	fmt.Println("beside the old job:", startFiveJobs())
	_ = old.Unlock()
	fmt.Println("once it has gone:", startFiveJobs())
	// Output:
	// beside the old job: 2
	// once it has gone: 3
}

func ExampleError() {
	ctx, locks, stop := exampleLocks()
	defer stop()
	_, _, _ = locks.Lock(ctx, "stock")

	err := locks.Do(ctx, "order:42", func(ctx context.Context) error {
		return locks.Do(ctx, "stock", charge, reentrant.MaxWait(0))
	})
	var lockErr *reentrant.Error
	if errors.As(err, &lockErr) && errors.Is(lockErr, reentrant.ErrBusy) {
		fmt.Println("busy:", lockErr.Name)
	}
	// Output: busy: stock
}
