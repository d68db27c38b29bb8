package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/reentrant/reentrant"
)

const (
	fenceVariable = "REENTRANT_FENCE"

	// quietWait is how long a wait may take before a user at a terminal is told about it.
	quietWait = 250 * time.Millisecond
)

type runCommand struct {
	Wait    *time.Duration `placeholder:"D" help:"Wait this long, such as 30s, for the lock and for Redis to come up; 0 tries once (default: no limit for the lock, no wait for Redis)."`
	Lease   *time.Duration `placeholder:"D" help:"How long the command may go on when Redis confirms no renewal (default: 15s)."`
	MaxHold *time.Duration `placeholder:"D" help:"Lose the lock, and stop the command, this long after the grant."`
	MinHold time.Duration  `placeholder:"D" help:"Keep others out until this long after the grant, even if the command has ended."`
	Shared  bool           `xor:"mode" help:"Hold the lock together with other --shared holders."`
	Limit   *int           `xor:"mode" placeholder:"N" help:"Be one of at most N holders."`
	Grace   time.Duration  `default:"5s" help:"The time from SIGTERM to SIGKILL when the lock is lost. Redis keeps the lock meanwhile."`

	BusyExit uint8 `default:"75" placeholder:"N" help:"The exit code when the lock is busy (default: 75)."`
	Quiet    bool  `help:"Say nothing when the lock is busy."`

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
	outer, err := readOuterHolds()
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
	hold, err := c.acquireUnlessSignalled(s, outer, signals)
	switch busy := errors.Is(err, reentrant.ErrBusy); {
	case busy && c.Quiet:
		return ending{code: int(c.BusyExit)}
	case busy:
		return failure{int(c.BusyExit), err}
	case err != nil:
		return err
	}
	job := exec.Command(program, args...) //nolint:gosec,noctx // it is the user's own command, and runJob stops it
	job.Stdin, job.Stdout, job.Stderr = os.Stdin, os.Stdout, os.Stderr
	job.Env = append(os.Environ(), fmt.Sprintf("%s=%d", fenceVariable, hold.Fence()), outer.with(s, c.Name, hold, c.Grace))
	outcome := runJob(job, signals, s.tenureOf(c.Name, hold, c.Grace))

	if err := hold.Unlock(); errors.Is(err, reentrant.ErrLost) {
		return redisError(err)
	} else if err != nil {
		// The job had the lock to its end, so its own exit code stands.
		say("%v; the lock will be free when its lease ends", err)
	}
	return outcome
}

// reentryOptions returns the only options that matter to a re-entry.
func (c *runCommand) reentryOptions() []reentrant.LockOption {
	opts := []reentrant.LockOption{reentrant.Grace(c.Grace + killRoom)}
	switch {
	case c.Shared:
		return append(opts, reentrant.Shared())
	case c.Limit != nil:
		return append(opts, reentrant.Limit(*c.Limit))
	}
	return opts
}

func (c *runCommand) options() []reentrant.LockOption {
	opts := append(c.reentryOptions(), reentrant.MinHold(c.MinHold))
	if c.Lease != nil {
		opts = append(opts, reentrant.Lease(*c.Lease))
	}
	if c.MaxHold != nil {
		opts = append(opts, reentrant.MaxHold(*c.MaxHold))
	}
	return opts
}

// acquireUnlessSignalled leaves the line on a signal. To die of it would hold up those behind.
func (c *runCommand) acquireUnlessSignalled(s *server, outer outerHolds, signals <-chan os.Signal) (*reentrant.Hold, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var hold *reentrant.Hold
	done := make(chan error)
	go func() {
		var err error
		hold, err = c.acquire(ctx, s, outer)
		done <- err
	}()
	if onTerminal() && !c.Quiet {
		defer time.AfterFunc(quietWait, func() { c.announceWait(ctx, s) }).Stop()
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

func (c *runCommand) acquire(ctx context.Context, s *server, outer outerHolds) (hold *reentrant.Hold, err error) {
	if c.Wait == nil {
		return c.lock(ctx, s, outer, c.options())
	}
	s.warnings.giveUpAt.Store(new(time.Now().Add(*c.Wait)))
	err = throughOutage(ctx, *c.Wait, func(left time.Duration) (err error) {
		hold, err = c.lock(ctx, s, outer, append(c.options(), reentrant.MaxWait(left)))
		return err
	})
	if err == nil {
		s.warnings.giveUpAt.Store(nil)
	}
	return hold, err
}

func (c *runCommand) lock(ctx context.Context, s *server, outer outerHolds, opts []reentrant.LockOption) (*reentrant.Hold, error) {
	enclosing, found, err := outer.find(ctx, s, c.Name)
	if err != nil {
		return nil, err
	}
	if found {
		c.Grace = min(c.Grace, enclosing.Grace)
		return enclosing.reenter(ctx, s, c.Name, c.reentryOptions())
	}
	_, hold, err := s.locks.Lock(ctx, c.Name, opts...)
	return hold, err
}

func (c *runCommand) announceWait(ctx context.Context, s *server) {
	if state, err := s.locks.Inspect(ctx, c.Name); err == nil && state.Mode != reentrant.ModeFree {
		say("waiting for %s, which is %s", word(c.Name), describeHolders(state))
	}
}
