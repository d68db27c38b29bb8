package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/reentrant/reentrant"
)

const (
	fenceVariable = "REENTRANT_FENCE"
	longestLabel  = 256 // bytes, as the library allows
)

type runCommand struct {
	Wait    *time.Duration `placeholder:"D" help:"Wait this long, such as 30s, for the lock and for Redis to come up; 0 tries once (default: no limit for the lock, no wait for Redis)."`
	Lease   *time.Duration `placeholder:"D" help:"How long the command may go on when Redis confirms no renewal (default: 15s)."`
	MaxHold *time.Duration `placeholder:"D" help:"Lose the lock, and stop the command, this long after the grant."`
	MinHold time.Duration  `placeholder:"D" help:"Keep others out until this long after the grant, even if the command has ended."`
	Shared  bool           `xor:"mode" help:"Hold the lock together with other --shared holders."`
	Limit   *int           `xor:"mode" placeholder:"N" help:"Be one of at most N holders."`
	Grace   time.Duration  `default:"5s" help:"The time from SIGTERM to SIGKILL when the lock is lost. Redis keeps the lock meanwhile."`
	Label   *string        `placeholder:"TEXT" help:"What status shows for this run, in up to 256 bytes (default: the command's base name)."`

	BusyExit uint8 `default:"75" placeholder:"N" help:"The exit code when the lock is busy (default: 75)."`
	Quiet    bool  `help:"Say nothing when the lock is busy, or while waiting for it."`

	Name    string   `arg:"" help:"The lock."`
	Command []string `arg:"" passthrough:"partial" help:"\"--\", then the command and its arguments."`
}

func (c *runCommand) Validate() error {
	// Without the "--", an empty $NAME would lock the command's name and run its first argument.
	if len(c.Command) < 2 || c.Command[0] != "--" {
		return errors.New("expected NAME -- COMMAND")
	}
	if c.Grace < 0 {
		return fmt.Errorf("--grace must not be negative, got %v", c.Grace)
	}
	return nil
}

func (c *runCommand) Run(s *server) error {
	outer, err := readNesting(s, c.Name)
	if err != nil {
		return err
	}
	// A mistyped command should neither wait its turn nor use up a --min-hold.
	program, args := c.Command[1], c.Command[2:]
	if _, err := exec.LookPath(program); err != nil {
		return startError(err)
	}

	c.Grace = min(c.Grace, longestGrace)
	signals := catchSignals()
	// The library takes a hold that outlives its ctx for a forgotten one, so ctx lasts as long as the job.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	hold, err := c.acquireUnlessSignalled(ctx, cancel, s, outer, signals)
	own, _ := errors.AsType[failure](err)
	switch busy := own.code == exitBusy; {
	case busy && c.Quiet:
		return ending{code: int(c.BusyExit)}
	case busy:
		return failure{int(c.BusyExit), err}
	case err != nil:
		return err
	}
	inherited, err := outer.environment(s, hold, c.Grace)
	if err != nil {
		_ = hold.Unlock() // at worst it lasts out its lease
		return redisError(err)
	}
	job := exec.Command(program, args...) //nolint:gosec,noctx // it is the user's own command, and runJob stops it
	job.Stdin, job.Stdout, job.Stderr = os.Stdin, os.Stdout, os.Stderr
	job.Env = append(append(os.Environ(), inherited...), fmt.Sprintf("%s=%d", fenceVariable, hold.Fence()))
	outcome := runJob(job, signals, s.tenureOf(c.Name, hold, c.Grace))

	if err := hold.Unlock(); errors.Is(err, reentrant.ErrLost) {
		return redisError(err)
	} else if err != nil {
		// The job had the lock to its end, so its own exit code stands.
		say("%v; the lock will be free when its lease ends", err)
	}
	return outcome
}

// label never uses the arguments, which may hold secrets.
func (c *runCommand) label() string {
	if c.Label != nil {
		return *c.Label
	}
	name := filepath.Base(c.Command[1])
	if len(name) > longestLabel {
		return strings.ToValidUTF8(name[:longestLabel], "")
	}
	return name
}

// reentryOptions returns the only options that matter to a re-entry. A nil wait has no limit.
func (c *runCommand) reentryOptions(grace time.Duration, wait *time.Duration) []reentrant.LockOption {
	opts := []reentrant.LockOption{reentrant.Grace(grace + killRoom), reentrant.Label(c.label())}
	if wait != nil {
		opts = append(opts, reentrant.MaxWait(*wait))
	}
	switch {
	case c.Shared:
		return append(opts, reentrant.Shared())
	case c.Limit != nil:
		return append(opts, reentrant.Limit(*c.Limit))
	}
	return opts
}

func (c *runCommand) options(wait *time.Duration) []reentrant.LockOption {
	opts := append(c.reentryOptions(c.Grace, wait), reentrant.MinHold(c.MinHold))
	if c.Lease != nil {
		opts = append(opts, reentrant.Lease(*c.Lease))
	}
	if c.MaxHold != nil {
		opts = append(opts, reentrant.MaxHold(*c.MaxHold))
	}
	return opts
}

// acquireUnlessSignalled leaves the line on a signal. To die of it would hold up those behind.
func (c *runCommand) acquireUnlessSignalled(
	ctx context.Context, cancel context.CancelFunc, s *server, outer nesting, signals <-chan os.Signal,
) (*reentrant.Hold, error) {
	var hold *reentrant.Hold
	done := make(chan error)
	go func() {
		var err error
		hold, err = c.acquire(ctx, s, outer)
		done <- err
	}()
	if !c.Quiet {
		var announcing sync.WaitGroup
		defer announcing.Wait() // so that it says nothing once the job runs
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		announcing.Go(func() { s.sayWhoIsInTheWay(ctx, c.Name, outer.fence) })
	}

	select {
	case err := <-done:
		if err != nil {
			return nil, redisError(err)
		}
		return hold, nil
	case sig := <-signals:
		cancel()
		if <-done == nil {
			_ = hold.Unlock() // at worst it lasts out its lease
		}
		return nil, endedBy(sig.(syscall.Signal))
	}
}

func (c *runCommand) acquire(ctx context.Context, s *server, outer nesting) (hold *reentrant.Hold, err error) {
	if c.Wait == nil {
		return c.lock(ctx, s, outer, nil)
	}
	s.warnings.giveUpAt.Store(new(time.Now().Add(*c.Wait)))
	err = throughOutage(ctx, *c.Wait, func(left time.Duration) (err error) {
		hold, err = c.lock(ctx, s, outer, &left)
		return err
	})
	if err == nil {
		s.warnings.giveUpAt.Store(nil)
	}
	return hold, err
}

func (c *runCommand) lock(ctx context.Context, s *server, outer nesting, wait *time.Duration) (*reentrant.Hold, error) {
	if outer.reenters() {
		began, grace := time.Now(), min(c.Grace, outer.grace())
		hold, err := outer.reenter(ctx, s, c.Name, c.reentryOptions(grace, wait))
		if err == nil {
			c.Grace = grace
		}
		if !errors.Is(err, reentrant.ErrLost) || !outer.elsewhere() {
			return hold, err
		}
		if wait != nil {
			wait = new(max(0, *wait-time.Since(began)))
		}
	}
	_, hold, err := s.locks.Lock(ctx, c.Name, c.options(wait)...)
	return hold, err
}
