package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/windows"
)

// catchSignals returns the console's events, which end a wait.
func catchSignals() chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	return signals
}

// dieOfInterrupt does nothing: Windows has only exit codes.
func dieOfInterrupt() {}

// longestGrace is 0 because there is no way to ask a process to stop.
const longestGrace time.Duration = 0

// runJob returns once it is safe to release the lock. The error is an ending if cmd was started.
//
// The console sends its events to the job itself, so none is passed on.
func runJob(cmd *exec.Cmd, _ chan os.Signal, t tenure) error {
	family, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return startError(fmt.Errorf("create a job object: %w", err))
	}
	defer func() { _ = windows.CloseHandle(family) }()
	if err := cmd.Start(); err != nil {
		return startError(err)
	}
	var assignErr error
	err = cmd.Process.WithHandle(func(handle uintptr) {
		assignErr = windows.AssignProcessToJobObject(family, windows.Handle(handle))
	})
	if err := errors.Join(err, assignErr); err != nil {
		say("if the lock is lost, the job's children will not be stopped: %v", err)
	}

	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // ProcessState says how it ended
		close(exited)
	}()
	select {
	case <-exited:
	case <-t.ctx.Done():
		_ = windows.TerminateJobObject(family, exitLost)
		_ = cmd.Process.Kill() // in case it never joined the family
		<-exited
	}
	return ending{code: cmd.ProcessState.ExitCode()}
}
