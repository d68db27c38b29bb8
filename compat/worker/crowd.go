package worker

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/compat/journal"
)

// work is how long a turn lasts: long enough for two holders to meet in the journal.
const work = 200 * time.Microsecond

// A Job is one goroutine that takes the same lock again and again.
type Job struct {
	Names     []string // several are taken with DoAll
	Room      Room
	Reentries int
	Turns     int
}

// A crowd is the running jobs of one process.
type crowd struct {
	locks   *reentrant.Client
	journal *journal.Writer
	gate    chan struct{} // holders stay inside until it is closed, so that every process has to wait
	jobs    errgroup.Group
}

func gather(ctx context.Context, locks *reentrant.Client, w *journal.Writer, jobs []Job) *crowd {
	c := &crowd{locks: locks, journal: w, gate: make(chan struct{})}
	var started sync.WaitGroup
	started.Add(len(jobs))
	for i, job := range jobs {
		c.jobs.Go(func() (err error) {
			started.Done()
			for turn := 0; turn < job.Turns && err == nil; turn++ {
				err = c.takeTurn(ctx, job, journal.Caller{Process: os.Getpid(), Job: i})
			}
			return err
		})
	}
	started.Wait()
	return c
}

func (c *crowd) run() error {
	close(c.gate)
	return c.jobs.Wait()
}

func (c *crowd) takeTurn(ctx context.Context, job Job, caller journal.Caller) error {
	mode, limit := job.Room.Mode()
	record := func(ctx context.Context, step journal.Step) error {
		for _, name := range job.Names {
			event := journal.Event{Step: step, Caller: caller, Name: name, Mode: mode, Limit: limit}
			if step != journal.Ask {
				var err error
				if event.Fence, err = c.locks.Fence(ctx, name); err != nil {
					return err
				}
			}
			if err := c.journal.Write(event); err != nil {
				return err
			}
		}
		return nil
	}

	if err := record(ctx, journal.Ask); err != nil {
		return err
	}
	return c.do(ctx, job, func(ctx context.Context) error {
		if err := record(ctx, journal.Enter); err != nil {
			return err
		}
		<-c.gate
		if err := c.reenter(ctx, job, 2); err != nil {
			return err
		}
		time.Sleep(work) // after the re-entries, to show that leaving them freed nothing
		return record(ctx, journal.Leave)
	})
}

// reenter takes the job's further levels, of which the first must have the given count.
func (c *crowd) reenter(ctx context.Context, job Job, count int) error {
	if count > 1+job.Reentries {
		return nil
	}
	return c.do(ctx, job, func(inner context.Context) error {
		for _, name := range job.Names {
			outer, wasHeld := c.locks.Held(ctx, name)
			hold, isHeld := c.locks.Held(inner, name)
			if !wasHeld || !isHeld || hold.Count() != count || hold.Fence() != outer.Fence() {
				return fmt.Errorf("level %d of %q is not a re-entry of the level before it", count, name)
			}
		}
		return c.reenter(inner, job, count+1)
	})
}

func (c *crowd) do(ctx context.Context, job Job, fn func(context.Context) error) error {
	if len(job.Names) == 1 {
		return c.locks.Do(ctx, job.Names[0], fn, job.Room.options()...)
	}
	return c.locks.DoAll(ctx, job.Names, fn, job.Room.options()...)
}
