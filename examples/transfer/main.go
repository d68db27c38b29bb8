// Transfer moves money between two accounts in both directions at once, without a deadlock or a
// lost update.
package main

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/example"
)

var errInsufficientFunds = errors.New("insufficient funds")

// An account stands for a record in a store that can read and write, but has no transactions.
type account struct {
	id      string
	balance atomic.Int64
}

func transfer(ctx context.Context, locks *reentrant.Client, from, to *account, amount int64) error {
	// Two nested calls of Do would deadlock with a transfer in the other direction.
	names := []string{"account:" + from.id, "account:" + to.id}
	return locks.DoAll(ctx, names, func(context.Context) error {
		if from.balance.Load() < amount {
			return errInsufficientFunds
		}
		from.balance.Store(from.balance.Load() - amount)
		to.balance.Store(to.balance.Load() + amount)
		return nil
	})
}

func main() { example.Main(run) }

func run(ctx context.Context, env example.Env) error {
	checking, savings := &account{id: "checking"}, &account{id: "savings"}
	checking.balance.Store(100)
	savings.balance.Store(100)
	showBalances := func() { env.Out.Printf("checking %d, savings %d", checking.balance.Load(), savings.balance.Load()) }

	showBalances()
	env.Out.Print("at once: 10 transfers of 7 to savings, and 10 of 2 back")
	var transfers errgroup.Group
	for range 10 {
		transfers.Go(func() error { return transfer(ctx, env.Locks, checking, savings, 7) })
		transfers.Go(func() error { return transfer(ctx, env.Locks, savings, checking, 2) })
	}
	if err := transfers.Wait(); err != nil {
		return err
	}
	showBalances()
	return nil
}
