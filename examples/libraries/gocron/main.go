// Gocron has three schedulers fire the same job. One of them runs it, and would stop if it lost the lock.
package main

import (
	"context"
	"errors"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/example"
)

// lockedTask runs job under the lock, and skips the run if another host has it or has just had it.
// A gocron.Locker could not do this, because it has no way to give the job the hold's ctx.
func lockedTask(locks *reentrant.Client, name string, job func(context.Context) error) gocron.Task {
	return gocron.NewTask(func(ctx context.Context) error {
		ran := false
		err := locks.Do(ctx, name, func(ctx context.Context) error {
			ran = true
			return job(ctx) // ctx ends on shutdown, and if the lock is lost
		}, reentrant.MaxWait(0), reentrant.MinHold(30*time.Second))
		if !ran && errors.Is(err, reentrant.ErrBusy) {
			return nil
		}
		return err
	})
}

func main() { example.Main(run) }

func run(ctx context.Context, env example.Env) error {
	var hosts errgroup.Group
	for range 3 {
		hosts.Go(func() error {
			return fireOnce(ctx, lockedTask(env.Locks, "cron:report", func(context.Context) error {
				env.Out.Print("one host sends the report")
				return nil
			}))
		})
	}
	if err := hosts.Wait(); err != nil {
		return err
	}
	env.Out.Print("all 3 schedulers have fired")
	return nil
}

// fireOnce stands for one host's scheduler. It fires task now, and returns its result.
func fireOnce(ctx context.Context, task gocron.Task, opts ...gocron.SchedulerOption) (err error) {
	scheduler, err := gocron.NewScheduler(opts...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, scheduler.Shutdown()) }()

	result := make(chan error, 1)
	_, err = scheduler.NewJob(gocron.OneTimeJob(gocron.OneTimeJobStartImmediately()), task, gocron.WithEventListeners(
		gocron.AfterJobRuns(func(uuid.UUID, string) { result <- nil }),
		gocron.AfterJobRunsWithError(func(_ uuid.UUID, _ string, err error) { result <- err }),
	))
	if err != nil {
		return err
	}
	scheduler.Start()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
