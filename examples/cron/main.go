// Cron has three hosts with skewed clocks fire the same short job, which runs once.
package main

import (
	"context"
	"errors"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/example"
)

// runOnce runs a job that every host fires each minute, unless another host has just done so.
func runOnce(ctx context.Context, locks *reentrant.Client, job func(context.Context) error) (ran bool, err error) {
	err = locks.Do(ctx, "cron:invoices", func(ctx context.Context) error {
		ran = true
		return job(ctx)
	},
		reentrant.MaxWait(0),              // a host that waited would run the job again
		reentrant.MinHold(30*time.Second), // above the clocks' skew, below the period
		reentrant.MaxHold(10*time.Minute), // a job that hangs does not block all later ones
	)
	if !ran && errors.Is(err, reentrant.ErrBusy) {
		return false, nil
	}
	return ran, err
}

func main() { example.Main(run) }

func run(ctx context.Context, env example.Env) error {
	// Each host fires after the one before has finished, which a plain lock would not stop.
	for _, host := range []string{"a", "b", "c"} {
		ran, err := runOnce(ctx, env.Locks, func(context.Context) error {
			env.Out.Printf("host %s sends the invoices", host)
			return nil
		})
		if err != nil {
			return err
		}
		if !ran {
			env.Out.Printf("host %s skips this run", host)
		}
	}
	return nil
}
