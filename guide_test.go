package reentrant_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
)

// These are the examples of docs/guide.md.

func Example_oneLock() {
	ctx, locks, stop := exampleLocks()
	defer stop()

	err := locks.Do(ctx, "order:42", func(ctx context.Context) error {
		return charge(ctx) // nobody else is inside "order:42"
	})

	fmt.Println(err)
	// Output:
	// charged
	// <nil>
}

func Example_notWaiting() {
	ctx, locks, stop := exampleLocks()
	defer stop()
	_, other, _ := locks.Lock(ctx, "order:42")
	defer func() { _ = other.Unlock() }()

	err := locks.Do(ctx, "order:42", charge, reentrant.MaxWait(20*time.Millisecond))
	if errors.Is(err, reentrant.ErrBusy) {
		fmt.Println("somebody else is charging it")
	}

	// Output: somebody else is charging it
}

func Example_nesting() {
	ctx, locks, stop := exampleLocks()
	defer stop()

	pay := func(ctx context.Context) error {
		return locks.Do(ctx, "order:42", charge)
	}
	checkout := func(ctx context.Context) error {
		return locks.Do(ctx, "order:42", pay) // pay gets the ctx that carries the hold
	}

	fmt.Println(pay(ctx), checkout(ctx))
	// Output:
	// charged
	// charged
	// <nil> <nil>
}

func Example_workers() {
	ctx, locks, stop := exampleLocks()
	defer stop()
	total, prices := 0, []int{3, 4, 5}

	err := locks.Do(ctx, "cart:7", func(ctx context.Context) error {
		workers, ctx := errgroup.WithContext(ctx)
		for _, price := range prices {
			workers.Go(func() error {
				return locks.Do(ctx, "cart:7", func(context.Context) error {
					total += price // one worker at a time
					return nil
				})
			})
		}
		return workers.Wait()
	})

	fmt.Println(total, err)
	// Output: 12 <nil>
}

func Example_loss() {
	ctx, locks, stop := exampleLocks()
	defer stop()
	batches := []string{"first", "second"}
	export := func(ctx context.Context, batch string) {
		fmt.Println(batch)
		_ = locks.ForceUnlock(ctx, "export") // as an operator might
	}

	err := locks.Do(ctx, "export", func(ctx context.Context) error {
		for _, batch := range batches {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			export(ctx, batch)
		}
		return nil
	})
	if errors.Is(err, reentrant.ErrLost) {
		fmt.Println("stopped part of the way")
	}

	// Output:
	// first
	// stopped part of the way
}

func Example_fence() {
	ctx, locks, stop := exampleLocks()
	defer stop()
	var highest int64
	saveStock := func(_ context.Context, fence int64) error {
		if fence < highest {
			return errors.New("a later holder has written")
		}
		highest = fence
		return nil
	}

	err := locks.Do(ctx, "stock:9", func(ctx context.Context) error {
		fence, err := locks.Fence(ctx, "stock:9")
		if err != nil {
			return err
		}
		return saveStock(ctx, fence) // UPDATE ... SET fence = $1 WHERE fence <= $1
	})

	fmt.Println(err, saveStock(ctx, highest-1))
	// Output: <nil> a later holder has written
}
