package main

import (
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
	if err := adopt(family, cmd.Process); err != nil {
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

// adopt puts a process into a job object. Its id cannot be reused meanwhile, because p keeps a handle to it.
func adopt(family windows.Handle, p *os.Process) error {
	handle, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, false, uint32(p.Pid))
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(handle) }()
	return windows.AssignProcessToJobObject(family, handle)
}
